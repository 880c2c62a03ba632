//! Links the `kernelproof` command so that it is a shared library too, as `libc.so.6` is.
//!
//! `kernelproof exec` preloads the command's own file into the programs that it runs. So whatever installs the command
//! installs the virtual GPU, which is built only once. This does not work with link-time optimisation, under which rustc
//! gives thread-local variables the fixed offsets that only a program can have.

use std::path::PathBuf;
use std::process::Command;
use std::{env, fs};

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    // The executable embeds this folder, and must be built again when a file is added to it.
    println!("cargo::rerun-if-changed=python/glue");
    let out = PathBuf::from(env::var_os("OUT_DIR").expect("cargo sets OUT_DIR"));
    let write = |name: &str, text: &str| fs::write(out.join(name), text).expect("OUT_DIR is writable");
    write("interpreter", &format!("{}\0", dynamic_loader()));
    write("exports.map", "{ global: kernelproof_*; local: *; };");
    // A library gets no start-up code unless it asks. `main.rs` names the loader.
    let exports = format!("-Wl,--version-script={}", out.join("exports.map").display());
    for argument in ["-shared", "-l:Scrt1.o", "-Wl,--no-undefined", &exports] {
        println!("cargo::rustc-link-arg-bin=kernelproof={argument}");
    }
}

/// The loader that the linker would give to a program.
fn dynamic_loader() -> String {
    let linker = env::var_os("RUSTC_LINKER").unwrap_or("cc".into());
    let plan = Command::new(linker).args(["-###", "-x", "c", "/dev/null"]).output().expect("the linker runs");
    let plan = String::from_utf8_lossy(&plan.stderr).replace('"', "");
    let loader = plan.split_whitespace().skip_while(|word| *word != "-dynamic-linker").nth(1);
    loader.expect("the linker names a dynamic loader").to_owned()
}
