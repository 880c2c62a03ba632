//! Unwritten bytes, followed through arithmetic.

use kernelproof_vgpu::FindingKind::Uninitialized;

use crate::support::*;

/// With `bug`, one byte of `r0` is unwritten.
fn with_unwritten_byte(byte: u32, rest: &str) -> String {
    let stores = (0..4).map(|at| format!("{} st.shared.u8 [si+{at}], 0;", if at == byte { "@!bug" } else { "" }));
    format!("{}\n ld.shared.u32 r0, [si]; // here\n {rest}", String::from_iter(stores))
}

#[test]
fn a_partly_written_word_is_no_padding_once_it_is_computed_with() {
    for (byte, computation) in [
        (3, "shl.b32 r0, r0, 1;"),
        (0, "shl.b32 r0, r0, 8;"),
        (3, "shr.u32 r0, r0, 16;"),
        (3, "shr.s32 r0, r0, 3; or.b32 r0, r0, 1;"),
        (1, "xor.b32 r0, r0, 5;"),
        (1, "not.b32 r0, r0;"),
        (3, "add.u32 r0, r0, 1;"),
        (2, "mul.lo.u32 r0, r0, 3;"),
        (0, "shl.b32 r0, 1, r0; and.b32 r0, r0, 2;"),
        (1, "cvt.u16.u32 h0, r0; cvt.u32.u16 r0, h0;"),
        (3, "shl.b32 r0, r0, 1; st.shared.u32 [si+512], r0; ld.shared.u32 r0, [si+512];"),
        (3, ".local .b32 l; shl.b32 r0, r0, 1; st.local.u32 [l], r0; ld.local.u32 r0, [l];"),
    ] {
        let body = with_unwritten_byte(byte, &format!("{computation} st.global.u32 [bi], r0;"));
        twins((1, 32), Uninitialized, "goes into `b`", &body);
    }
}

#[test]
fn a_structure_may_be_taken_apart_and_put_together() {
    let gpu = Gpu::new();
    for rest in [
        "shr.u32 r1, r0, 16; st.global.u16 [bi+2], r1;",
        "shr.u32 r1, r0, 16; shl.b32 r1, r1, 16; or.b32 r1, r1, 7; st.global.u32 [bi], r1;",
        "and.b32 r1, r0, -2; or.b32 r1, r1, 4; st.global.u32 [bi], r1;",
        "mov.b32 {h0, h1}, r0; mov.b32 r1, {h1, h0}; st.global.u32 [bi], r1;",
        "prmt.b32 r1, r0, t, 0x3214; st.global.u32 [bi], r1;",
    ] {
        assert_eq!(gpu.run(&module("", &with_unwritten_byte(3, rest)), (1, 32), true).findings, [], "{rest}");
    }
}

#[test]
fn carries_spoil_only_the_bits_above() {
    for computation in ["add.u32 r0, r0, t;", "mad.lo.u32 r0, r0, 3, t;"] {
        let rest = format!("{computation} and.b32 r1, r0, 0xff; st.global.u32 [ai], r1;");
        assert_eq!(Gpu::new().run(&module("", &with_unwritten_byte(1, &rest)), (1, 32), true).findings, []);
        let rest = format!("{computation} shr.u32 r1, r0, 24; st.global.u32 [bi], r1;");
        twins((1, 32), Uninitialized, "goes into `b`", &with_unwritten_byte(1, &rest));
    }
}
