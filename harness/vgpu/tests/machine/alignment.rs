//! The alignment of shared variables, and of operands that need more than their own size.

use kernelproof_vgpu::FindingKind::{Misaligned, OutOfBounds};

use crate::support::*;

/// ptxas 11.8 and 13.0 both put the variables at these offsets.
#[test]
fn shared_variables_are_aligned_as_ptxas_lays_them_out() {
    let ptx = ".version 7.8 .target sm_80 .address_size 64
        .shared .align 4 .b8 late[4]; .weak .shared .align 4 .b8 weak[4]; .shared .b8 unused[3];
        .extern .shared .align 4 .b8 dynamic[];
        .func second(.reg .b64 out);
        .func third(.reg .b64 out) { .shared .b8 v[1]; .reg .b32 r; mov.u32 r, v; st.u32 [out], r; }
        .func second(.reg .b64 out) { .shared .align 2 .b8 v[6]; .reg .b32 r; mov.u32 r, v; st.u32 [out], r; }
        .visible .entry k(.param .u64 pa, .param .u64 pb, .param .u32 pbug) {
            .shared .b8 flag[1]; .shared .align 8 .b8 tile[24];
            .reg .b64 b; .reg .b32 r; ld.param.u64 b, [pb];
            mov.u32 r, dynamic; st.u32 [b+24], r; mov.u32 r, late; st.u32 [b+12], r;
            mov.u32 r, tile; st.u32 [b+8], r; mov.u32 r, flag; st.u32 [b+4], r; mov.u32 r, weak; st.u32 [b], r;
            add.u64 b, b, 20; call third, (b); sub.u64 b, b, 4; call second, (b);
        }";
    let ran = Gpu::new().run(ptx, (1, 7), false);
    assert_eq!(Vec::from_iter(ran.b.iter().map(|address| address % 128)), [0, 4, 8, 32, 36, 42, 48]);
}

#[test]
fn an_array_after_a_scalar_is_not_aligned_for_vectors() {
    let declarations =
        ".shared .align 4 .b8 scale[4]; .shared .align 4 .b8 loose[64]; .shared .align 16 .b8 tight[64];";
    let body = "st.shared.u32 [scale], 1; mov.u32 r0, loose; mov.u32 r1, tight; selp.b32 r0, r0, r1, bug;
        st.shared.v4.u32 [r0], {t, t, t, t}; // here";
    twins_with(declarations, (1, 1), Misaligned, "at byte 0 of shared `loose`, whose address is 4 past", body);
    let body = "st.shared.u32 [scale], 1; st.shared.v4.u32 [loose+12], {t, t, t, t};\n @bug st.shared.u8 [loose+-1], 0; // here";
    twins_with(declarations, (1, 1), OutOfBounds, "shared `loose`", body);
}

#[test]
fn a_wmma_matrix_is_aligned_to_its_fragment() {
    let load = |address: &str, stride: &str| {
        format!(
            "selp.b64 d0, {address}, bug; add.u64 d0, d0, a; selp.b32 r9, {stride}, bug;
            wmma.load.a.sync.aligned.row.m16n16k16.f16 {{r0, r1, r2, r3, r4, r5, r6, r7}}, [d0], r9; // here"
        )
    };
    twins((8, 32), Misaligned, "address of a wmma matrix is 16 past a multiple of 32", &load("16, 32", "16, 16"));
    twins((8, 32), Misaligned, "stride of a wmma matrix is 8 past a multiple of 16", &load("0, 0", "20, 24"));
    let store = "selp.b64 d0, 8, 16, bug; add.u64 d0, d0, b; setp.eq.u32 p0, c, 0;
        @p0 wmma.store.d.sync.aligned.col.m16n16k16.f16 [d0], {t, t, t, t}; // here";
    twins((8, 32), Misaligned, "8 past a multiple of 16", store);
}

#[test]
fn other_instructions_keep_to_their_own_alignment() {
    for (wrong, right, instruction) in [
        (64, 128, "applypriority.global.L2::evict_normal [d0], 128;"),
        (8, 16, "cp.async.cg.shared.global [s], [d0], 16; cp.async.wait_all;"),
        (8, 16, "cp.async.cg.shared.global [r0], [a], 16, 4; cp.async.wait_all;"),
        (4, 8, "mbarrier.init.shared.b64 [r0], 1;"),
        (4, 8, "red.global.add.v2.f32 [d0], {t, t};"),
    ] {
        let body = format!(
            "setp.ne.u32 p0, g, 0; @p0 ret; selp.b32 r1, {wrong}, {right}, bug; mov.u32 r0, s; add.u32 r0, r0, r1;
            mad.wide.u32 d0, r1, 1, a;\n {instruction} // here"
        );
        twins((1, 64), Misaligned, "past a multiple of", &body);
    }
}
