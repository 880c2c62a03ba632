//! Which barrier instructions count as one, and what the warps at a barrier must agree on.

use kernelproof_vgpu::FindingKind::Sync;

use crate::support::*;

/// Runs two warps on code that all has one source position, as a macro's has.
fn findings_in_macro(body: &str) -> Vec<kernelproof_vgpu::Finding> {
    let body = format!(".loc 1 7 5\n setp.lt.u32 p0, t, 32; {body}");
    Gpu::new().run(&module(".file 1 \"k.cu\"", &body), (1, 64), false).findings
}

#[test]
fn barriers_of_one_source_position_are_told_apart() {
    let arms = |n| format!("@p0 bra ELSE{n}; bar.sync 0; bra END{n}; ELSE{n}: bar.sync 0; END{n}:");
    let in_loop =
        |body: &str| format!("mov.u32 r0, 0; TOP: {body} add.u32 r0, r0, 1; setp.lt.u32 p1, r0, 2; @p1 bra TOP;");
    let skipped = "@p0 bra SKIP; bar.sync 0; SKIP: bar.sync 0;";
    let bodies =
        [arms(0), in_loop(&(arms(0) + &arms(1))), skipped.into(), in_loop(skipped), format!("{skipped} bar.sync 0;")];
    for body in bodies {
        assert_one(&findings_in_macro(&body), Sync, "different barriers");
    }
}

/// The first warp has three iterations and the second two, and the loop is unrolled by two.
#[test]
fn the_copies_in_an_unrolled_loop_are_one_barrier() {
    let unrolled = |column| {
        format!(
            "selp.b32 r0, 3, 2, p0; @!p0 bra EVEN; bar.sync 0; sub.u32 r0, r0, 1;\n.loc 1 7 {column}
            EVEN: bar.sync 0; bar.sync 0; sub.u32 r0, r0, 2; setp.ne.u32 p1, r0, 0; @p1 bra EVEN;"
        )
    };
    assert_eq!(findings_in_macro(&unrolled(5)), []);
    assert_one(&findings_in_macro(&unrolled(40)), Sync, "different barriers");
}

#[test]
fn warps_agree_on_the_number_of_threads() {
    let body = "setp.lt.and.u32 p0, t, 32, bug; selp.b32 r0, 128, 96, p0;\n bar.sync 1, r0; // here";
    let gpu = Gpu::new();
    assert_eq!(gpu.run(&module("", body), (1, 96), false).findings, []);
    let body = body.replace("128, 96", "96, 64");
    assert_one(&gpu.run(&module("", &body), (1, 64), true).findings, Sync, "threads here, but for");
    drop(gpu);
    clean((1, 64), "setp.lt.u32 p0, t, 32; @p0 barrier.sync 1; @!p0 barrier.sync 1, 64;");
}

#[test]
fn all_warps_reduce_or_none_does() {
    let body = "setp.lt.and.u32 p0, t, 32, bug;
        @p0 bar.sync 1, 64; // here
        @!p0 bar.red.popc.u32 r0, 1, 64, first; // here";
    twins((1, 64), Sync, "reduce a predicate", body);
}
