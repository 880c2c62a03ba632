//! The interpreter's short cuts must give the values and the findings of the long way round.
//!
//! A load takes one only on a page that the run has read already, so the bodies about loads start with such a read.

use kernelproof_vgpu::{self as vgpu, Contents, FindingKind::*, Settings};

use crate::support::*;

const OPEN_THE_PAGE: &str = "ld.global.u32 r9, [a]; ";

fn output(body: &str) -> Vec<u32> {
    Gpu::new().output("", &format!("{OPEN_THE_PAGE} {body} st.global.u32 [bi], r0;"), (4, 64))
}

fn each_thread(value: impl Fn(u32) -> u32) -> Vec<u32> {
    (0..256).map(value).collect()
}

#[test]
fn a_coalesced_load_reaches_its_lanes_at_every_width() {
    let load = |bytes: u32, rest: &str| output(&format!("mad.wide.u32 d0, t, {bytes}, a; {rest}"));
    let only_where = |is_low_byte: bool, word: u32| if is_low_byte { word } else { 0 };
    assert_eq!(load(1, "ld.global.u8 r0, [d0];"), each_thread(|g| only_where(g % 4 == 0, g % 64 / 4)));
    assert_eq!(load(2, "ld.global.u16 r0, [d0];"), each_thread(|g| only_where(g % 2 == 0, g % 64 / 2)));
    assert_eq!(load(8, "ld.global.u64 d1, [d0]; mov.b64 {r1, r0}, d1;"), each_thread(|g| g % 64 * 2 + 1));
    assert_eq!(load(8, "ld.global.v2.u32 {r0, r1}, [d0+8];"), each_thread(|g| g % 64 * 2 + 2));
    assert_eq!(load(16, "ld.global.v4.u32 {r1, r2, r0, r3}, [d0];"), each_thread(|g| g % 64 * 4 + 2));
    assert_eq!(load(16, "ld.global.v4.u32 {r1, r2, _, r0}, [d0];"), each_thread(|g| g % 64 * 4 + 3));
}

#[test]
fn lanes_between_the_ends_of_a_coalesced_load_may_be_anywhere() {
    let swapped = "setp.eq.u32 p0, t, 7; selp.b32 r1, 200, g, p0; mad.wide.u32 d0, r1, 4, a; ld.global.u32 r0, [d0];";
    assert_eq!(output(swapped), each_thread(|g| if g % 64 == 7 { 200 } else { g }));
    let stray = "setp.eq.and.u32 p0, t, 7, bug; @p0 add.s64 ai, ai, 100;\n ld.global.u32 r0, [ai]; // here";
    twins((1, 32), OutOfBounds, "just past the end of `a`", &format!("{OPEN_THE_PAGE} {stray}"));
}

#[test]
fn a_coalesced_load_is_checked_at_both_ends_and_for_alignment() {
    let shifted = |by: i32| format!("{OPEN_THE_PAGE} @bug add.s64 ai, ai, {by};\n ld.global.u32 r0, [ai]; // here");
    twins((1, 64), OutOfBounds, "just past the end of `a`", &shifted(4));
    twins((1, 64), OutOfBounds, "before `a`", &shifted(-4));
    let inside = "mad.wide.u32 d0, t, 2, a; @bug add.s64 d0, d0, 1;\n ld.global.u16 h0, [d0]; // here";
    twins((1, 32), Misaligned, "of `a`", &format!("{OPEN_THE_PAGE} {inside}"));
}

#[test]
fn one_unwritten_word_in_a_coalesced_load_is_found() {
    let gpu = Gpu::new();
    let fill = gpu.kernel("setp.ne.or.u32 p0, t, 19, !bug; @p0 st.global.u32 [ai], t;");
    let copy = gpu.kernel(&format!("{OPEN_THE_PAGE} ld.global.u32 r0, [ai]; st.global.u32 [bi], r0;"));
    let findings = |bug| {
        let (a, b) = (Words::new("a", 0, 32, Contents::Unwritten), Words::zeros("b", 32));
        [&fill, &copy].into_iter().for_each(|kernel| launch(&gpu.stream, kernel, (1, 32), [a.0, b.0], bug).unwrap());
        vgpu::recover();
        vgpu::take_findings()
    };
    assert_eq!(findings(false), []);
    assert_one(&findings(true), Uninitialized, "at byte 76 of `a`");
}

#[test]
fn a_coalesced_load_counts_as_read_for_other_streams() {
    let gpu = Gpu::new();
    let other = gpu.context.new_stream().unwrap();
    let read = gpu.kernel(&format!("{OPEN_THE_PAGE} ld.global.u32 r0, [ai]; st.global.u32 [bi], r0;"));
    let write = gpu.kernel("selp.b64 d0, 124, 128, bug; add.s64 d0, a, d0; st.global.u32 [d0], 1;");
    let findings = |bug| {
        let (a, b) = (Words::counting("a", 33), Words::zeros("b", 32));
        launch(&gpu.stream, &read, (1, 32), [a.0, b.0], bug).unwrap();
        launch(&other, &write, (1, 1), [a.0, b.0], bug).unwrap();
        vgpu::recover();
        vgpu::take_findings()
    };
    assert_eq!(findings(false), []);
    assert_one(&findings(true), WrongStream, "`a`");
}

#[test]
fn only_what_is_the_same_in_every_block_is_computed_once() {
    assert_eq!(output("mul.lo.u32 r1, t, 3; add.u32 r0, r1, c;"), each_thread(|g| g % 64 * 3 + g / 64));
    // A register with one writer may still be read before it, in a loop or on a path around it. It is zero then.
    let carried = "mov.u32 r0, 0; mov.u32 r2, 0;
        LOOP: add.u32 r0, r0, r1; add.u32 r1, t, 5; add.u32 r2, r2, 1; setp.lt.u32 p0, r2, 3; @p0 bra LOOP;";
    assert_eq!(output(carried), each_thread(|g| 2 * (g % 64 + 5)));
    let skipped = "setp.eq.u32 p0, c, 2; @p0 bra SKIP; add.u32 r1, t, 1; SKIP: mov.u32 r0, r1;";
    assert_eq!(output(skipped), each_thread(|g| if g / 64 == 2 { 0 } else { g % 64 + 1 }));
    let twice = "add.u32 r1, t, 1; add.u32 r2, r1, 10; add.u32 r1, t, 2; add.u32 r0, r1, r2;";
    assert_eq!(output(twice), each_thread(|g| 2 * (g % 64) + 13));
}

#[test]
fn an_old_shuffle_finds_no_result_in_a_lane_that_has_left() {
    let body =
        "setp.ge.u32 p0, t, 16; @p0 ret; add.u32 r1, t, 100; shfl.idx.b32 r0, r1, 20, 31; st.global.u32 [bi], r0;";
    let ptx = module("", body).replace(".version 8.0 .target sm_90", ".version 6.0 .target sm_60");
    let ran = Gpu::new().run(&ptx, (1, 32), false);
    assert!(ran.findings.is_empty() && !ran.b.contains(&120), "{:?} {:?}", ran.findings, ran.b);
}

#[test]
fn the_same_bytes_in_other_lanes_are_another_stripe() {
    let write = "setp.lt.u32 p0, t, 8; @p0 st.global.u32 [bi+4], 1; // here";
    let read =
        "sub.u32 r1, t, 1; setp.lt.u32 p0, r1, 8; @p0 ld.global.u32 r0, [bi]; @p0 st.global.u32 [ai], r0; // here";
    twins((1, 32), Race, "of `b`", &format!("{write}\n @!bug bar.warp.sync -1; {read}"));
}

#[test]
fn a_race_names_the_lane_of_a_stripe_that_starts_anywhere() {
    // The first store is aligned, so that the others have to make room for their stripes.
    let write =
        "setp.lt.u32 p0, t, 32; @p0 st.global.u32 [bi], 1; setp.ge.u32 p0, t, 45; setp.lt.and.u32 p0, t, 90, p0;
        @p0 st.global.u32 [bi+12], 1;";
    let read = "bar.warp.sync -1; setp.eq.u32 p0, t, 127; @p0 ld.global.u32 r0, [b+212]; @p0 st.global.u32 [a], r0;";
    let gpu = Gpu::new();
    for seed in 0..6 {
        reset(Settings { seed, ..Settings::default() });
        let findings = gpu.run(&module("", &format!("{write} {read}")), (1, 128), false).findings;
        assert_one(&findings, Race, "at byte 212 of `b`");
        let mut threads = [&findings[0].site, &findings[0].other].map(|site| site.as_ref().unwrap().thread[0]);
        threads.sort();
        assert_eq!(threads, [50, 127]);
    }
}

/// Three warps read four words, and a cell has room for two. Whichever warp gives way must still be checked in every lane.
#[test]
fn a_wide_store_is_checked_against_every_lane_of_a_dropped_stripe() {
    for careless in 0..3 {
        let body = format!(
            "{{ .shared .b64 done; @first mbarrier.init.shared.b64 [done], 3; mov.u32 r2, %laneid; shr.u32 r3, t, 5;
            setp.lt.u32 p0, t, 4; @p0 st.shared.u32 [si], t; bar.sync 0; setp.eq.u32 p1, r3, 3; @p1 bra WAIT;
            mov.u32 r1, s; mad.lo.u32 r1, r2, 4, r1; setp.lt.u32 p0, r2, 4; mov.u32 r0, 0; @p0 ld.shared.u32 r0, [r1];
            st.global.u32 [bi], r0; setp.eq.and.u32 p0, r3, {careless}, bug; @!p0 bar.warp.sync -1;
            setp.eq.u32 p0, r2, 0; @p0 mbarrier.arrive.shared.b64 _, [done]; ret;
            WAIT: mbarrier.try_wait.parity.shared.b64 p0, [done], 0; @!p0 bra WAIT;
            setp.eq.u32 p0, t, 96; @p0 st.shared.v4.u32 [s], {{9, 9, 9, 9}}; }} // here"
        );
        twins((1, 128), Race, "of shared `s`", &body);
    }
}
