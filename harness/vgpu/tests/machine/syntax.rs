//! PTX that compilers do not write, but that ptxas accepts. The ignored test asks a real GPU for the same results.

use cudarc::driver::{CudaContext, LaunchConfig, PushKernelArg};

use crate::support::*;

/// Declarations, a body, and what the body leaves in `r0`. It starts with 10 in `r1`.
const MODERN: &[(&str, &str, u32)] = &[
    // Vectors.
    ("", ".reg .v4 .u32 v; mov.v4.u32 v, {1, 2, r1, 4}; sub.u32 r0, v.b, v.y; mad.lo.u32 r0, r0, v.a, v.r;", 33),
    (
        "",
        ".reg .v2 .u32 v<2>; mov.v2.u32 v0, {3, r1}; mov.v2.u32 v0, {v0.y, v0.x}; mov.v2.u32 v1, v0; sub.u32 r0, v1.x, v1.y;",
        7,
    ),
    ("", ".reg .v2 .u32 v; mov.b64 v, 0x500000002; mov.b64 d0, v; shr.u64 d0, d0, 32; cvt.u32.u64 r0, d0;", 5),
    (
        ".global .v2 .u32 g = {6, 7};",
        ".reg .v2 .u32 v; ld.global.v2.u32 v, [g]; add.u32 v.x, v.x, v.y; st.global.v2.u32 [g], v; ld.global.u32 r0, [g];",
        13,
    ),
    ("", ".reg .v4 .u32 v; mov.v4.u32 v, %ntid; mov.v4.u32 {r0, _, _, _}, v; add.u32 r0, r0, v.z;", 2),
    ("", ".reg .b128 q; mov.b128 q, {1, 2, r1, 4}; mov.b128 {d0, d1}, q; cvt.u32.u64 r0, d1;", 10),
    // Arrays, initialisers and other declarations.
    (
        ".global .u32 g[] = {1, 2, 3, 4};",
        "ld.global.u32 r0, g[2]; mov.u64 d0, g[3]; ld.global.u32 r2, [d0]; add.u32 r0, r0, r2;",
        7,
    ),
    ("", ".local .u16 l[WARP_SZ]; st.local.u16 l[r1+2], 9; ld.local.u16 r0, l[12];", 9),
    (".const .u32 g[][2] = {{1}, {3}, {4, 5}};", "ld.const.u32 r0, [g+4];", 3),
    (
        ".global .b128 g = 5; .global .u32 e[2] = {};",
        "ld.global.u32 r0, [g]; ld.global.u32 r2, [e]; add.u32 r0, r0, r2;",
        5,
    ),
    (
        ".align 8 .global .u32 g<3>;",
        ".shared .u32 s<2>; st.shared.u32 [s1], r1; ld.shared.u32 r0, [s1]; st.global.u32 [g2], r0; ld.global.u32 r0, [g2];",
        10,
    ),
    (".global .u32 g = 1;", ".global .u32 g = 2; .const .u64 p = g; ld.const.u64 d0, [p]; ld.global.u32 r0, [d0];", 2),
    ("", "mov.u32 r0, (.u64)-1 >> 60 == 15 ? WARP_SZ + 1 : 0;", 33),
    (
        "\n#line 7 \"a.ptx\"\n",
        ".target sm_75\n .pragma \"nounroll\"; .reg .b32 add; add .u32 add, r1, 1; mov.u32 r0, add+4;",
        15,
    ),
    // Addresses of 32 bits.
    (
        ".const .u32 x[2] = {1, 2}; .const .u32 y[2] = {3, 4};",
        "mov.u32 r2, y; ld.const.u32 r0, [r2+4]; mov.u64 d0, x; cvt.u32.u64 r2, d0; ld.const.u32 r2, [r2]; add.u32 r0, r0, r2;",
        5,
    ),
    // Calls.
    (
        ".func (.reg .u32 o) f(.reg .u32 i, .reg .f32 x) { cvt.rzi.u32.f32 o, x; add.u32 o, o, i; ret; }",
        "call (r0), f, (r1, 2.5);",
        12,
    ),
    (
        ".func (.reg .u32 o, .reg .u32 q) f(.reg .u32 i) { mov.u32 o, i; mov.u32 q, 1; }",
        "call (r0, r2), f, (3); add.u32 r0, r0, r2;",
        4,
    ),
    (
        ".func (.reg .v2 .u32 o) f(.reg .v2 .u32 i) { mov.v2.u32 o, {i.y, i.x}; ret; }",
        ".reg .v2 .u32 v; mov.v2.u32 v, {1, 2}; call (v), f, (v); mov.u32 r0, v.x;",
        2,
    ),
    (
        ".func (.param .u32 o) f(.param .u32 i) { .reg .b32 r; ld.param.u32 r, [i]; st.param.u32 [o], r; ret; }",
        "call (r0), f, (5); call (_), f, (r1);",
        5,
    ),
    (
        ".func (.reg .u32 o) f(.reg .u32 i) { .reg .pred p; .reg .u32 j; mov.u32 o, 0; setp.eq.u32 p, i, 0; @p ret; sub.u32 j, i, 1; call (o), f, (j); add.u32 o, o, i; ret; }",
        "call (r0), f, (4);",
        10,
    ),
    (
        ".func (.reg .u32 o) f(.reg .u32 i) { add.u32 o, i, 1; ret; } .global .u64 table[] = {f};",
        "ld.global.u64 d0, [table]; call (r0), d0, (r1), table; list: .calltargets f; call (r0), d0, (r0), list;
      shape: .callprototype (.reg .u32 _) _ (.reg .u32 _); call (r0), d0, (r0), shape;",
        13,
    ),
    (
        ".func f(.param .u64 p) { .reg .b64 a; ld.param.u64 a, [p]; st.u32 [a], 8; ret; } .func g(.param .u64 p); .alias g, f;",
        "call g, (out); ld.u32 r0, [out];",
        8,
    ),
    // Labels and scopes.
    (
        "",
        "targets: .branchtargets N<3>; mov.u32 r0, 1; brx.idx r0, targets; N0: add.u32 r0, r0, 100; N1: add.u32 r0, r0, 10; N2:",
        11,
    ),
    (
        "",
        "mov.u32 r0, 0; { .reg .b32 r1; mov.u32 r1, 1; bra L; trap; L: add.u32 r0, r0, r1; } { bra L; } trap; L: add.u32 r0, r0, r1;",
        11,
    ),
];

/// The start of a module, and the rest as above.
const OLD: &[(&str, &str, u32)] = &[
    (".version 6.0\n.target compute_30\n.address_size 64", "add.u32 r0, r1, 1;", 11),
    ("/* .target sm_100a */ .version 2.0\n.target sm_20", "popc.b32 r0, r1;", 2),
    (".version 2.3\n.target sm_20\n.local .u32 l;", "st.local.u32 [l], r1; ld.local.u32 r0, [l];", 10),
    // Before sm_20, subnormal numbers are flushed to zero.
    (".version 1.4\n.target sm_13", ".reg .f32 f; mov.b32 f, r1; mad.f32 f, f, 2.0, f; mov.b32 r0, f;", 0),
];

fn modules() -> impl Iterator<Item = (String, u32)> {
    let header = ".version 8.3\n.target sm_70\n.address_size 64\n";
    let modern =
        MODERN.iter().map(move |&(declarations, body, result)| (header.to_owned() + declarations, body, result));
    modern.chain(OLD.iter().map(|&(start, body, result)| (start.to_owned(), body, result))).map(
        |(start, body, result)| {
            let text = format!(
                "{start}\n.entry k(.param .u64 pout) {{ .reg .b64 out, d<2>; .reg .b32 r<3>;
            ld.param.u64 out, [pout]; mov.u32 r1, 10;\n{body}\nst.global.u32 [out], r0; }}\n"
            );
            (text, result)
        },
    )
}

fn check_results() {
    let context = CudaContext::new(0).unwrap();
    let (stream, config) =
        (context.default_stream(), LaunchConfig { grid_dim: (1, 1, 1), block_dim: (1, 1, 1), shared_mem_bytes: 0 });
    let mut wrong = Vec::new();
    for (text, expected) in modules() {
        let result = context.load_module(text.as_str().into()).and_then(|module| {
            let (kernel, mut out) = (module.load_function("k")?, stream.alloc_zeros::<u32>(1)?);
            // SAFETY: the kernel takes one pointer, to one word.
            unsafe { stream.launch_builder(&kernel).arg(&mut out).launch(config) }?;
            stream.clone_dtoh(&out)
        });
        if result != Ok(vec![expected]) {
            wrong.push(format!("{result:?} in place of {expected} from:\n{text}"));
        }
    }
    assert!(wrong.is_empty(), "{}", wrong.join("\n"));
}

#[test]
fn handwritten_ptx_runs() {
    let _gpu = Gpu::new();
    check_results();
    assert_eq!(kernelproof_vgpu::take_findings(), []);
}

#[test]
#[ignore = "needs a real GPU, and a process of its own"]
fn a_real_gpu_runs_handwritten_ptx_alike() {
    check_results();
}

#[test]
#[ignore = "needs ptxas on the PATH"]
fn ptxas_accepts_the_handwritten_ptx() {
    let folder = tempfile::tempdir().unwrap();
    for (text, _) in modules() {
        std::fs::write(folder.path().join("k.ptx"), &text).unwrap();
        let ptxas = std::process::Command::new("ptxas").args(["-arch=sm_90", "k.ptx"]).current_dir(&folder).status();
        assert!(ptxas.unwrap().success(), "{text}");
    }
}

/// ptxas accepts this module, but CUDA 13's driver crashes on loading it, so it is not among those above.
#[test]
fn a_texture_reference_may_be_declared() {
    let ptx = ".version 8.3 .target sm_70 .address_size 64
        .global .texref t = {width = 4, filter_mode = nearest}; .global .u64 handle = t;
        .entry k(.param .u64 pa, .param .u64 pb) { .reg .u64 b; ld.param.u64 b, [pb]; st.global.u32 [b], 7; }";
    assert_eq!(Gpu::new().run(ptx, (1, 1), false).b, [7]);
}

#[test]
fn the_oldest_kernels_declare_parameters_in_their_bodies() {
    let ptx = ".version 1.3 .target sm_10 .entry k { .param .u64 pa; .param .u64 pb; .reg .u64 b; .reg .f32 f;
        ld.param.u64 b, [pb]; div.f32 f, 6.0, 2.0; st.global.f32 [b], f; }";
    assert_eq!(Gpu::new().run(ptx, (1, 1), false).b, [3f32.to_bits()]);
}
