//! No cached build outlives a change to what it was made from, and the compiler installs in any Python environment.

use std::fs;
use std::os::unix::fs::{MetadataExt, PermissionsExt, symlink};
use std::path::PathBuf;
use std::process::Command;

use walkdir::WalkDir;

use crate::common::{Project, Ran, finish};

const KERNELS: &str = "
__global__ void scale(const float* x, float* y, float factor) { y[threadIdx.x] = factor * x[threadIdx.x]; }
__global__ void by_macro(const float* x, float* y) { y[threadIdx.x] = FACTOR * x[threadIdx.x]; }
";
const INLINE: &str = "by_macro<<<1, 8>>>(x, y)";
const CPP: &str = "{cpp: 'launch(x, y, stream)'}";

/// A case in `cases/` that passes if its launcher doubles.
fn project(source: &str, launch: &str, more: &str) -> Project {
    let case = format!(
        "source: k.cu
args: {{x: {{dtype: f32, shape: [8]}}, y: {{dtype: f32, shape: [8], role: out}}}}
launch: {launch}
reference: scale<<<1, 8>>>(x, y, 2.0)
{more}"
    );
    Project::new(&[("cases/k.yaml", &case), ("cases/k.cu", source)])
}

fn run(project: &Project) -> Ran {
    project.run("--examples 2 --snapshots off")
}

/// Gives the project a build cache of its own, with the usual cache's compilers.
fn with_own_cache(mut project: Project) -> Project {
    let usual =
        std::env::var_os("KERNELPROOF_CACHE").map_or(dirs::cache_dir().unwrap().join("kernelproof"), Into::into);
    let cache = project.path().join(".cache");
    [&usual.join("compilers"), &cache].iter().for_each(|folder| fs::create_dir_all(folder).unwrap());
    symlink(usual.join("compilers"), cache.join("compilers")).unwrap();
    project.set("KERNELPROOF_CACHE", cache);
    project
}

/// The files in the project's own cache whose names start with `prefix`, each with its time of writing.
fn cached_files(project: &Project, prefix: &str) -> Vec<(PathBuf, i64)> {
    let entries = WalkDir::new(project.path().join(".cache")).sort_by_file_name().into_iter().flatten();
    let named =
        entries.filter(|entry| entry.file_type().is_file() && entry.file_name().to_str().unwrap().starts_with(prefix));
    let files = Vec::from_iter(named.map(|entry| (entry.path().to_owned(), entry.metadata().unwrap().mtime_nsec())));
    assert!(!files.is_empty(), "the cache has no {prefix}");
    files
}

#[track_caller]
fn follows(project: &Project, header: &str) {
    for (factor, code) in [(2, 0), (3, 1)] {
        project.write(header, &format!("#define FACTOR {factor}\n"));
        run(project).exits(code);
    }
}

#[test]
fn a_header_is_followed_through_every_spelling_of_its_folder() {
    for options in ["[-Iinc]", "[-I, inc]", "[-I=inc]", "[--include-path, inc]", "[-isystem, inc]", "['-Iother,inc']"] {
        let source = format!("#include <factor.h>{KERNELS}");
        follows(&project(&source, INLINE, &format!("options: {options}")), "cases/inc/factor.h");
    }
    follows(&project(KERNELS, INLINE, "options: [-include, inc/factor.h]"), "cases/inc/factor.h");
}

#[test]
fn a_header_is_followed_through_every_spelling_of_its_include() {
    for include in [
        "#include /* tuning */ \"factor.h\"",
        "#include \\\n  <factor.h>",
        "#define STRING(x) #x\n#include STRING(factor.h)",
    ] {
        follows(&project(&format!("{include}{KERNELS}"), INLINE, ""), "cases/factor.h");
    }
}

#[test]
fn a_header_is_followed_beside_a_link_and_through_one() {
    let project = project(&format!("#include \"inc/link.h\"{KERNELS}"), INLINE, "");
    project.write("elsewhere/target.h", "#include \"factor.h\"\n");
    project.write("elsewhere/other.h", "#define FACTOR 2\n");
    project.write("cases/inc/factor.h", "");
    let link = project.path().join("cases/inc/link.h");
    symlink("../../elsewhere/target.h", &link).unwrap();
    follows(&project, "cases/inc/factor.h");
    fs::remove_file(&link).unwrap();
    symlink("../../elsewhere/other.h", &link).unwrap();
    run(&project).exits(0);
}

#[test]
fn a_file_that_was_looked_for_in_vain_is_followed_too() {
    let probing = "#if __has_include(\"tuned/factor.h\")\n#define FACTOR 3\n#else\n#include <factor.h>\n#endif";
    let project = project(&format!("{probing}{KERNELS}"), INLINE, "include: [first, second]");
    project.write("cases/first/unrelated.h", "");
    project.write("cases/second/factor.h", "#define FACTOR 2\n");
    run(&project).exits(0);
    for newcomer in ["cases/tuned/factor.h", "cases/first/factor.h"] {
        project.write(newcomer, "#define FACTOR 3\n");
        run(&project).exits(1);
        fs::remove_file(project.path().join(newcomer)).unwrap();
        run(&project).exits(0);
    }
}

#[test]
fn a_build_is_reused_until_it_changes_and_a_rebuild_leaves_its_files_alone() {
    let mut project = with_own_cache(project(&format!("#include \"factor.h\"{KERNELS}"), INLINE, ""));
    project.write("cases/factor.h", "#define FACTOR 2\n");
    run(&project).exits(0);
    let (records, images) = (cached_files(&project, "record"), cached_files(&project, "image"));
    project.write("cases/factor.h", "#define FACTOR 2\n");
    project.write("cases/unrelated.h", "");
    run(project.set("PWD", "/")).exits(0);
    assert_eq!(cached_files(&project, "record"), records);

    // Another run may still be using the first build.
    project.write("cases/factor.h", "#define FACTOR 3\n");
    run(&project).exits(1);
    assert!(images.iter().all(|image| cached_files(&project, "image").contains(image)));
}

#[test]
fn a_damaged_file_in_the_cache_is_made_again() {
    let project = with_own_cache(project(&format!("#define FACTOR (INT8_MAX - 125){KERNELS}"), INLINE, ""));
    run(&project).exits(0);
    for (name, from, to) in [
        ("image.ptx", "st.global", "// global"),
        ("record", "by_macro", "by_micro"),
        ("kernelproof_prelude.h", "INT8_MAX 127", "INT8_MAX 128"),
    ] {
        let [(path, _)] = &cached_files(&project, name)[..] else { panic!("there are several of {name}") };
        let text = fs::read_to_string(path).unwrap();
        for damaged in [&text.replace(from, to), &text[..text.len() / 2]] {
            fs::write(path, damaged).unwrap();
            run(&project).exits(0);
            assert_ne!(fs::read_to_string(path).unwrap(), damaged, "{name}");
        }
    }
}

#[test]
fn an_architecture_is_fixed_in_either_spelling() {
    let project = project(&format!("#define FACTOR 2{KERNELS}"), INLINE, "options: [-arch, sm_80]");
    assert_eq!(run(&project).exits(1).finding()["kind"], "no-image");
}

#[test]
fn infinity_is_a_constant_expression() {
    let source = format!("constexpr float LOW = -INFINITY;\n#define FACTOR fmaxf(LOW, 2){KERNELS}");
    run(&project(&source, INLINE, "")).exits(0);
}

const LAUNCHER: &str = "float factor();
void launch(const float* x, float* y, cudaStream_t stream) { scale<<<1, 8, 0, stream>>>(x, y, factor()); }";

#[test]
fn a_further_source_gets_the_defines_whatever_its_folder_is_called() {
    let source = format!("{KERNELS}{LAUNCHER}");
    let project = project(&source, CPP, "vars: {by: [2, 3]}\ndefines: {FACTOR: by}\noptions: ['$(more)/factor.cu']");
    project.write(
        "cases/$(more)/factor.cu",
        "#ifndef FACTOR\n#define FACTOR 2\n#endif\nfloat factor() { return FACTOR; }",
    );
    project.run("--examples 2 --snapshots off --set by=2").exits(0);
    project.run("--examples 2 --snapshots off --set by=3").exits(1);
}

#[test]
fn a_rebuilt_archive_is_linked_again() {
    let project = project(&format!("#define FACTOR 2{KERNELS}{LAUNCHER}"), CPP, "options: [-L, lib, -lfactor]");
    for (factor, code) in [(2, 0), (3, 1)] {
        project.write("cases/lib/factor.cpp", &format!("float factor() {{ return {factor}; }}"));
        let build = "g++ -c -fPIC factor.cpp && ar rcs libfactor.a factor.o";
        finish(Command::new("sh").args(["-c", build]).current_dir(project.path().join("cases/lib"))).exits(0);
        run(&project).exits(code);
    }
}

/// nvcc takes seconds, so one project goes through every kind of change, and each one flips the verdict.
#[test]
fn a_cpp_build_follows_what_every_tool_reads() {
    let source = format!(
        "#include <factor.h>\n#ifdef FORCED\n#undef FACTOR\n#define FACTOR FORCED\n#endif{KERNELS}{LAUNCHER}\n\
         float factor() {{ return FACTOR; }}"
    );
    let mut project = with_own_cache(project(&source, CPP, "options: [-optf, flags.txt, -Ifirst, -Isecond]"));
    project.write("cases/flags.txt", "-DUNUSED");
    project.write("cases/first/unrelated.h", "");
    project.write("cases/second/factor.h", "#define FACTOR 2\n");
    run(&project).exits(0);
    let records = cached_files(&project, "record");
    run(&project).exits(0);
    assert_eq!(cached_files(&project, "record"), records);

    for (path, _) in cached_files(&project, "launcher.so") {
        fs::File::options().write(true).open(path).unwrap().set_len(5000).unwrap();
    }
    run(&project).exits(0);
    project.write("cases/first/factor.h", "#define FACTOR 3\n");
    run(&project).exits(1);
    project.write("cases/flags.txt", "-DFORCED=2");
    run(&project).exits(0);
    project.set("NVCC_APPEND_FLAGS", "-UFORCED");
    run(&project).exits(1);
}

#[test]
fn a_cpp_build_follows_the_host_compiler_and_edits_made_while_it_runs() {
    // nvcc hands the compiler's path to a shell, so this one lies outside the project.
    let host = tempfile::tempdir().unwrap();
    let compiler = host.path().join("g++");
    let install = |script: &str| {
        fs::write(&compiler, format!("#!/bin/sh\n{script}\n")).unwrap();
        fs::set_permissions(&compiler, fs::Permissions::from_mode(0o755)).unwrap();
    };
    let source = format!("#include \"factor.h\"{KERNELS}{LAUNCHER}\nfloat factor() {{ return FACTOR; }}");
    let mut project = project(&source, CPP, &format!("options: [-ccbin, '{}']", compiler.display()));
    let header = project.path().join("cases/factor.h");
    project.write("cases/factor.h", "#ifndef FACTOR\n#define FACTOR 3\n#endif\n");

    // While the file `edit` exists, the header is right whenever it is read, and is then put back.
    install(&format!(
        r#"h='{}'; case "$*" in *kernelproof_unit.cu*) [ -e "$h.edit" ] && edit=1;; esac
        [ "$edit" ] && cp "$h" "$h.old" && echo '#define FACTOR 2' >"$h" && sleep 0.05
        g++ $MORE_FLAGS "$@" || exit
        [ -z "$edit" ] || cp "$h.old" "$h""#,
        header.display()
    ));
    project.write("cases/factor.h.edit", "");
    run(&project).exits(0);
    fs::remove_file(header.with_extension("h.edit")).unwrap();
    run(&project).exits(1);
    project.set("MORE_FLAGS", "-DFACTOR=2");
    run(&project).exits(0);
    install(r#"exec g++ "$@""#);
    run(&project).exits(1);
}

#[test]
fn relocatable_device_code_is_linked_and_a_finding_names_the_source_that_has_it() {
    let source = format!(
        "#define FACTOR 2{KERNELS}__device__ void store(float* y, float value);
        __global__ void linked(const float* x, float* y) {{ store(y, x[threadIdx.x]); }}
        void launch(const float* x, float* y, cudaStream_t stream) {{ linked<<<1, 8, 0, stream>>>(x, y); }}"
    );
    let project = project(&source, CPP, "options: [-rdc=true, -arch=sm_80, store.cu]");
    let store = |index| format!("\n__device__ void store(float* y, float value) {{ y[{index}] = 2 * value; }}");
    project.write("cases/store.cu", &store("threadIdx.x"));
    run(&project).exits(0);
    project.write("cases/store.cu", &store("threadIdx.x + 1"));
    run(&project).exits(1).says("out-of-bounds").says("store.cu:2");
}

/// Makes wheels with the names of CUDA 11.8's, which hold one header and no compiler.
const MAKE_WHEELS: &str = r#"
import zipfile
for part in ["nvrtc", "runtime", "cccl", "nvcc"]:
    name = f"nvidia_cuda_{part}_cu11"
    with zipfile.ZipFile(f"{name}-11.8.89-py3-none-any.whl", "w") as wheel:
        info = f"{name}-11.8.89.dist-info"
        wheel.writestr(f"nvidia/{part}/a.h", "whole")
        wheel.writestr(f"{info}/METADATA", f"Metadata-Version: 2.1\nName: {name}\nVersion: 11.8.89\n")
        wheel.writestr(f"{info}/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n")
        wheel.writestr(f"{info}/RECORD", f"nvidia/{part}/a.h,,5\n")
"#;

#[test]
fn wheels_are_installed_under_pip_user_and_repaired_without_pip() {
    let mut project = Project::new(&[("k.cu", "")]);
    let root = project.path().to_owned();
    finish(Command::new("python3").args(["-c", MAKE_WHEELS]).current_dir(&root)).exits(0);
    finish(Command::new("python3").args(["-m", "venv", "--without-pip", "venv"]).current_dir(&root)).exits(0);
    project.set("KERNELPROOF_CACHE", root.join("cache")).set("KERNELPROOF_NO_INSTALL", "0");
    project.set("PIP_NO_INDEX", "1").set("PIP_FIND_LINKS", ".").set("PIP_USER", "1");
    let header = "cache/compilers/nvidia-cuda-nvrtc-cu11-11.8.89/nvidia/cccl/a.h";
    for path in [std::env::var_os("PATH").unwrap(), root.join("venv/bin").into()] {
        project.set("PATH", path).kernelproof(&["inspect", "k.cu", "--compiler", "11.8"]).says("holds no compiler");
        assert_eq!(project.read(header), "whole");
        project.write(header, "cut");
    }
}
