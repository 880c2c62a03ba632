//! Builds the libraries that `src/forward.rs` embeds: see there for what they are for.

use std::{env, fmt::Write, fs, path::PathBuf, process::Command};

/// Each library's SONAME, and the file in `forward` that lists its exports. Of several versions the newest comes first,
/// since a reference that names no version is bound to the first that is loaded.
const LIBRARIES: &[(&str, &str)] = &[
    ("libcuda.so.1", "driver"),
    ("libcudart.so.13", "runtime"),
    ("libcudart.so.12", "runtime"),
    ("libcudart.so.11.0", "runtime"),
    ("libcublas.so.13", "cublas"),
    ("libcublas.so.12", "cublas"),
    ("libcublas.so.11", "cublas"),
    ("libcublasLt.so.13", "cublas_lt"),
    ("libcublasLt.so.12", "cublas_lt"),
    ("libcublasLt.so.11", "cublas_lt"),
    // cudarc asks for these names.
    ("libcuda.so", "driver"),
    ("libcublas.so", "cublas"),
    ("libcublasLt.so", "cublas_lt"),
];

fn main() {
    println!("cargo::rerun-if-changed=forward");
    let out = PathBuf::from(env::var_os("OUT_DIR").expect("cargo sets OUT_DIR"));
    let write = |name: &str, text: &str| fs::write(out.join(name), text).expect("OUT_DIR is writable");
    let mut list = String::new();
    for (soname, interface) in LIBRARIES {
        let exports = fs::read_to_string(format!("forward/{interface}.txt")).expect("the list of exports is readable");
        let mut source = fs::read_to_string("forward/library.c").expect("the template is readable");
        for (index, name) in exports.split_whitespace().enumerate() {
            writeln!(source, "EXPORT({name}, {index})").unwrap();
        }
        write("library.c", &source);

        // This is the C compiler that rustc links with, so it is there.
        let mut cc = Command::new(env::var_os("RUSTC_LINKER").unwrap_or("cc".into()));
        cc.current_dir(&out).args(["library.c", "-O1", "-shared", "-fPIC", "-nostdlib", "-s", "-o", soname]);
        cc.args([format!("-DSONAME=\"{soname}\""), format!("-DEXPORTS={}", exports.split_whitespace().count())]);
        cc.arg(format!("-Wl,-soname,{soname}"));
        // NVIDIA gives each symbol the library's SONAME as its version, except in the driver.
        if *interface != "driver" {
            write("versions.map", &format!("{soname} {{ global: *; }};"));
            cc.arg("-Wl,--version-script=versions.map");
        }
        assert!(cc.status().expect("the C compiler runs").success(), "could not build {soname}");
        let image = format!("include_bytes!(concat!(env!(\"OUT_DIR\"), \"/{soname}\"))");
        writeln!(list, "Library {{ soname: {soname:?}, image: {image}, exports: {} }},", interface.to_uppercase())
            .unwrap();
    }
    write("libraries.rs", &format!("&[{list}]"));
}
