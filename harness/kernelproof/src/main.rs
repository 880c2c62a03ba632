//! The `kernelproof` command.

const LOADER: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/interpreter"));

/// The command is linked as a shared library, which can run as a program only if it names its loader. See `build.rs`.
#[used]
// SAFETY: this section holds a path that ends with a NUL, and nothing else puts anything in it.
#[unsafe(link_section = ".interp")]
static INTERPRETER: [u8; LOADER.len()] = *LOADER.first_chunk().unwrap();

fn main() -> std::process::ExitCode {
    kernelproof::Suite::new().main()
}
