//! Bulk and tensor copies: transaction counts, groups, proxy fences and tensor maps that a kernel builds.

use kernelproof_vgpu::FindingKind::{Misaligned, OutOfBounds, Race, Sync, Trap, Uninitialized};

use crate::support::*;

const INIT: &str = ".shared .b64 full; @first mbarrier.init.shared.b64 [full], 1; bar.sync 0;";
const WAIT: &str = "{ WAIT: mbarrier.try_wait.parity.shared.b64 p0, [full], 0; @!p0 bra WAIT; }";
const LOAD: &str = "@first cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes";
const STORE: &str = "@first cp.async.bulk.global.shared::cta.bulk_group [bi], [s], 256; cp.async.bulk.commit_group;";
const DRAIN: &str = "cp.async.bulk.wait_group 0;";
const FILL: &str = "st.shared.u32 [si], t; fence.proxy.async; bar.sync 0;";
const EARLY: &str = "does not wait for the completion of an asynchronous";

fn expect(bytes: &str) -> String {
    format!("@first mbarrier.arrive.expect_tx.shared.b64 _, [full], {bytes};")
}

#[test]
fn a_wrong_transaction_count_is_a_finding() {
    for (wrong, words) in
        [(272, "16 bytes that expect_tx announced but no copy"), (240, "16 bytes more than expect_tx")]
    {
        let start = format!("{INIT} selp.u32 r0, {wrong}, 256, bug; {} {LOAD} [s], [ai], 256, [full];", expect("r0"));
        twins((2, 64), Sync, words, &format!("{start}\n {WAIT} // here"));
        // `cuda::barrier` sleeps for longer and longer between its tries.
        let backs_off = "mov.u64 d0, %globaltimer; bra TRY; SLEEP: mov.u64 d1, %globaltimer; sub.u64 d1, d1, d0; \
            cvt.u32.u64 r2, d1; nanosleep.u32 r2; TRY: mbarrier.try_wait.parity.shared.b64 p0, [full], 0; // here
            selp.u32 r1, 1, 0, p0; setp.eq.u32 p0, r1, 0;";
        twins((2, 64), Sync, words, &format!("{start}\n {backs_off} @p0 bra SLEEP;"));
        // A loop that gives up after some time is not endless.
        let gives_up =
            "@!p0 ret; mov.u64 d1, %globaltimer; sub.u64 d1, d1, d0; setp.lt.u64 p0, d1, 99999; @p0 bra SLEEP;";
        let backs_off = backs_off.replace("// here", "");
        twins((1, 64), Trap, "expect_tx", &format!("{start}\n {backs_off} {gives_up} trap; // here"));
        let bounded = "mov.u32 r1, 0; TRY: mbarrier.test_wait.parity.shared.b64 p0, [full], 0; @p0 ret; \
            add.u32 r1, r1, 1; setp.lt.u32 p0, r1, 500; @p0 bra TRY; trap; // here";
        twins((1, 1), Trap, "expect_tx", &format!("{INIT} selp.u32 r0, {wrong}, 0, bug; {} {bounded}", expect("r0")));
    }
}

#[test]
fn a_phase_covers_only_the_copies_that_it_counted() {
    let copies = format!("{LOAD} [s], [ai], 128, [full]; {LOAD} [s+128], [ai+128], 128, [full]; // here");
    let body = format!("{INIT} selp.u32 r0, 128, 256, bug; {} {copies}\n {WAIT}", expect("r0"));
    twins((2, 64), Race, "in the place of an earlier copy", &body);
    let body = format!(
        "{INIT} selp.u32 r0, 0, 256, bug; {} {LOAD} [s], [ai], 256, [full]; bar.sync 0; {WAIT}
        @!first ld.shared.u32 r0, [si]; // here",
        expect("r0")
    );
    twins((2, 64), Race, EARLY, &body);
}

#[test]
fn bytes_are_announced_while_something_keeps_their_phase_open() {
    let (arrive, announce) = ("mbarrier.arrive.shared.b64 _, [full];", "mbarrier.expect_tx.shared.b64 [full]");
    let body = format!(
        "{INIT} {LOAD} [s], [a], 256, [full]; @bug {arrive} {announce}, 256; // here
        @!bug {arrive} {WAIT}"
    );
    twins((64, 1), Race, "after the last arrival", &body);
    let halves = format!("{} {announce}, 128; {LOAD} [s], [a], 256, [full];", expect("128"));
    clean((64, 1), &format!("{INIT} {halves} {WAIT}"));
}

#[test]
fn the_read_only_cache_misses_a_bulk_store() {
    let read =
        "bar.sync 0; @bug ld.global.nc.u32 r0, [bi]; @!bug ld.global.u32 r0, [bi]; st.global.u32 [ai], r0; // here";
    twins((2, 64), Race, "read-only cache", &format!("{FILL} {STORE} {DRAIN} {read}"));
}

#[test]
fn a_copy_over_a_part_of_a_store_leaves_the_rest_to_be_checked() {
    let store = "setp.lt.u32 p0, t, 32; @p0 st.shared.u32 [si+4], t; fence.proxy.async; bar.warp.sync -1; // here\n";
    let other = "@!bug bar.sync 0; setp.eq.u32 p0, t, 63; @p0 st.shared.u32 [s+80], 99; // here";
    let body = format!("{INIT} {store} {} {LOAD} [s], [a], 64, [full];\n {other}\n {WAIT}", expect("64"));
    twins((1, 64), Race, "at byte 80 of shared `s`", &body);
}

/// The last warp learns of the three readers only by the copy's completion, which covers just the bytes that it wrote.
#[test]
fn a_copy_stands_for_the_reads_of_its_own_bytes_by_any_number_of_warps() {
    let body = format!(
        ".shared .b64 empty; @first mbarrier.init.shared.b64 [empty], 96; {INIT} setp.lt.u32 p0, t, 8; @p0 {FILL} {}
        mov.u32 r2, %laneid; setp.ge.u32 p1, t, 96; @p1 bra LAST;
        mov.u32 r1, s; mad.lo.u32 r1, r2, 4, r1; setp.lt.u32 p0, r2, 8; mov.u32 r0, 0; @p0 ld.shared.u32 r0, [r1];
        st.global.u32 [bi], r0; mbarrier.arrive.shared.b64 _, [empty];
        EMPTY: mbarrier.try_wait.parity.shared.b64 p0, [empty], 0; @!p0 bra EMPTY; {LOAD} [s], [a], 16, [full]; ret;
        LAST: {WAIT} setp.eq.u32 p0, t, 96; selp.u32 r1, 16, 0, bug; mov.u32 r0, s; add.u32 r1, r1, r0;
        @p0 st.shared.u32 [r1], 99; // here",
        expect("16")
    );
    twins((1, 128), Race, "at byte 16 of shared `s`", &body);
}

#[test]
fn one_look_at_an_mbarrier_is_no_wait() {
    let body = format!(
        "{INIT} {} {LOAD} [s], [ai], 256, [full]; bar.sync 0; mbarrier.try_wait.parity.shared.b64 p0, [full], 0;
        @bug bra READ; {WAIT} READ: @!first ld.shared.u32 r0, [si]; // here",
        expect("256")
    );
    twins((2, 64), Race, EARLY, &body);
}

#[test]
fn an_mbarrier_keeps_to_its_counts_and_its_lifetime() {
    let arrive = "mbarrier.arrive.shared.b64 _, [full]";
    twins(
        (1, 1),
        Sync,
        "1 arrival more than it expects",
        &format!("{INIT} selp.u32 r0, 2, 1, bug; {arrive}, r0; // here"),
    );
    twins((1, 1), Sync, "invalidated", &format!("{INIT} @bug mbarrier.inval.shared.b64 [full]; {arrive}; // here"));
    twins(
        (1, 1),
        Sync,
        "noComplete",
        &format!("{INIT} @bug mbarrier.arrive.noComplete.shared.b64 d0, [full], 1; // here"),
    );
    twins((1, 1), Sync, "tx-count", &format!("{INIT} selp.u32 r0, 0x100000, 0, bug; {} // here", expect("r0")));
    let init = ".shared .b64 full; @!bug mbarrier.init.shared.b64 [full], 1;";
    twins((1, 1), Uninitialized, "before its mbarrier.init", &format!("{init} {arrive}; // here"));
}

#[test]
fn a_stage_is_refilled_only_after_its_readers_have_finished() {
    let (second, load) = (WAIT.replace("], 0;", "], 1;"), format!("{} {LOAD} [s],", expect("256")));
    let body = format!(
        "{INIT} {load} [ai], 256, [full]; {WAIT} bar.sync 0; ld.shared.u32 r0, [si]; // here
        @!bug bar.sync 0; {load} [bi], 256, [full]; {second} // here"
    );
    twins((2, 64), Race, "shared `s`", &body);
}

#[test]
fn a_proxy_fence_lies_between_a_write_and_a_bulk_copy() {
    let lacks = "no fence.proxy.async for shared memory";
    for fenced in [
        "st.shared.u32 [si], t; @!bug fence.proxy.async.shared::cta; bar.sync 0;",
        "st.shared.u32 [si], t; bar.sync 0; @!bug fence.proxy.async;",
        "@bug fence.proxy.async; st.shared.u32 [si], t; @!bug fence.proxy.async; bar.sync 0;",
        "st.shared.u32 [si], t; fence.proxy.async.global; @!bug fence.proxy.async; bar.sync 0;",
        "st.shared.u32 [si], t; @first fence.proxy.async; bar.sync 0; @!bug fence.proxy.async;",
    ] {
        twins((3, 64), Race, lacks, &format!("{fenced} {STORE} {DRAIN} // here"));
    }
    let load = format!("bar.sync 0; {} {LOAD} [s], [ai], 256, [full]; {WAIT} // here", expect("256"));
    twins((2, 64), Race, lacks, &format!("{INIT} st.shared.u32 [si], 999; @!bug fence.proxy.async; {load}"));
    let body = format!(
        "{INIT} st.global.u32 [ai], 999; fence.proxy.async.shared::cta; @!bug fence.proxy.async.global; {load}"
    );
    twins((2, 64), Race, "no fence.proxy.async for global memory", &body);
}

#[test]
fn a_store_is_awaited_as_far_as_its_bytes_are_used() {
    let overwrite = "bar.sync 0; st.shared.u32 [si], 999; // here\n";
    let body = format!(
        "{FILL} {STORE} cp.async.bulk.wait_group.read 1; @!bug cp.async.bulk.wait_group.read 0; {overwrite} {DRAIN}"
    );
    twins((2, 64), Race, EARLY, &body);
    let read = "bar.sync 0; @!first ld.global.u32 r0, [bi]; // here";
    twins((2, 64), Race, EARLY, &format!("{FILL} {STORE} cp.async.bulk.wait_group.read 0; @!bug {DRAIN} {read}"));
    let other_thread = format!("{FILL} {STORE} @!first {DRAIN} @!bug {DRAIN} {overwrite} {DRAIN}");
    twins((2, 64), Race, EARLY, &other_thread);
    clean((2, 64), &format!("{FILL} {STORE}"));
}

#[test]
fn reductions_of_two_blocks_do_not_race_but_their_stores_do() {
    let body = format!(
        "st.shared.u32 [si], g; fence.proxy.async; bar.sync 0; @!first ret;
        @!bug cp.reduce.async.bulk.global.shared::cta.bulk_group.add.u32 [b], [s], 256;
        @bug cp.async.bulk.global.shared::cta.bulk_group [b], [s], 256; // here
        cp.async.bulk.commit_group; {DRAIN}"
    );
    twins((2, 64), Race, "by another block", &body);
    assert_eq!(Gpu::new().output("", &body, (2, 64))[..64], Vec::from_iter((0..64).map(|t| 2 * t + 64)));
}

#[test]
fn a_bulk_copy_keeps_to_bounds_alignment_and_written_bytes() {
    let store = |to: &str, bytes: &str| {
        format!(
            "@first cp.async.bulk.global.shared::cta.bulk_group [{to}], [s], {bytes}; cp.async.bulk.commit_group; {DRAIN} // here"
        )
    };
    twins((1, 64), Misaligned, "the size", &format!("{FILL} selp.u32 r0, 24, 32, bug; {}", store("b", "r0")));
    twins((1, 64), Misaligned, "the destination", &format!("{FILL} @bug add.u64 b, b, 8; {}", store("b", "32")));
    twins((1, 64), OutOfBounds, "`b`", &format!("{FILL} @bug add.u64 b, b, 16; {}", store("b", "256")));
    twins((1, 64), OutOfBounds, "shared `s`", &format!("{FILL} selp.u32 r0, -16, 16, bug; {}", store("b", "r0")));
    let partly = "setp.lt.or.u32 p0, t, 60, !bug; @p0 st.shared.u32 [si], t; fence.proxy.async; bar.sync 0;";
    twins((1, 64), Uninitialized, "16-byte asynchronous write at byte 240", &format!("{partly} {}", store("b", "256")));
}

/// Builds a map of `a` as 4 rows of 16 words in the first half of `b`, as Triton does. Then it loads the tile of 4 by 8
/// words at row 2 and column `r2`, and stores it in the other half.
fn with_device_map(acquire: &str, column: &str) -> String {
    let fields = [
        "global_address.b64 a",
        "rank.b32 1",
        "box_dim.b32 0, 8",
        "box_dim.b32 1, 4",
        "global_dim.b32 0, 16",
        "global_dim.b32 1, 4",
        "global_stride.b64 0, 64",
        "element_stride.b32 0, 1",
        "elemtype.b32 2",
    ];
    let replace = |field: &str| {
        let (name, rest) = field.split_once('.').unwrap();
        format!("@first tensormap.replace.tile.{name}.shared::cta.b1024.{};", rest.replacen(' ', " [map], ", 1))
    };
    let body = format!(
        ".shared .align 128 .b8 map[128], tile[128]; {INIT} setp.lt.u32 p1, t, 32; @!p1 bra USE;
        mov.u32 r0, map; mad.lo.u32 r0, t, 4, r0; st.shared.u32 [r0], 0; bar.warp.sync -1; {}
        tensormap.cp_fenceproxy.global.shared::cta.tensormap::generic.release.gpu.sync.aligned [b], [map], 128;
        USE: bar.sync 0; {acquire} fence.proxy.tensormap::generic.acquire.gpu [b], 128; {column} {}
        @first cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes [tile], [b, {{r2, 2}}], [full]; // here
        {WAIT} @p1 ret; mov.u32 r0, tile; mad.lo.u32 r0, t, 4, r0; ld.shared.u32 r0, [r0+-128]; st.global.u32 [bi], r0;",
        fields.map(replace).concat(),
        expect("128")
    );
    module("", &body).replace(".version 8.0 .target sm_90", ".version 8.3 .target sm_90a")
}

#[test]
fn a_kernel_builds_a_tensor_map_and_acquires_it() {
    let ptx = with_device_map("@!bug", "mov.u32 r2, 12;");
    let tile =
        (2..6).flat_map(|row| (12..20).map(move |column| if row < 4 && column < 16 { 16 * row + column } else { 0 }));
    assert_eq!(Gpu::new().run(&ptx, (1, 64), false).b[32..], Vec::from_iter(tile));
    twins_of(&ptx, (1, 64), Race, "no fence.proxy.tensormap::generic");
    twins_of(&with_device_map("", "selp.u32 r2, 2, 4, bug;"), (1, 64), Misaligned, "first coordinate");
    twins_of(
        &ptx.replace("@!bug fence", "fence")
            .replace("[map], 0, 8;", "[map], 0, r3;")
            .replace("@!p1 bra USE;", "selp.u32 r3, 7, 8, bug; @!p1 bra USE;"),
        (1, 64),
        Trap,
        "28 bytes",
    );
}

#[test]
fn a_tensor_map_is_rewritten_only_after_its_copies_have_read_it() {
    let rewrite = "@first tensormap.replace.tile.global_address.global.b1024.b64 [b], b; // here\n";
    let by_group = "cp.async.bulk.commit_group; cp.async.bulk.wait_group.read 0;";
    let store = "@first cp.async.bulk.tensor.2d.global.shared::cta.bulk_group [b, {r2, 0}], [tile];";
    for (before, wait) in [(String::new(), WAIT), (String::new(), by_group), (format!("{WAIT} {store}"), by_group)] {
        let update = format!("{before} @bug bra UPDATE; {wait} UPDATE: {rewrite} {WAIT}");
        let ptx = with_device_map("", "mov.u32 r2, 0;").replace("// here", "").replace(WAIT, &update);
        twins_of(&ptx, (1, 64), Race, EARLY);
    }
}
