//! What orders memory and what does not: acquires, warp operations, locks, and the read-only cache.

use kernelproof_vgpu::{self as vgpu, FindingKind::Race, Settings};

use crate::support::*;

/// Block 1 runs `writer` and block 0 runs `reader`. The flag is `a`, whose first word starts as 0.
fn handshake(writer: &str, reader: &str) -> String {
    format!("setp.eq.u32 p0, c, 0; @p0 bra READ; {writer} ret; READ: {reader}")
}

fn wait(load: &str) -> String {
    format!("WAIT: {load}; setp.eq.u32 p0, r0, 0; @p0 bra WAIT;")
}

const PUBLISH: &str = "st.global.u32 [b], 5; membar.gl; st.volatile.global.u32 [a], 1;";

#[test]
fn plain_data_needs_an_acquire_after_its_flag() {
    for load in ["ld.volatile.global.u32 r0, [a]", "atom.global.add.u32 r0, [a], 0", "atom.global.exch.b32 r0, [a], 0"]
    {
        let reader = format!("{} @!bug membar.gl;\n ld.global.u32 r0, [b]; // here", wait(load));
        twins((2, 1), Race, "no acquire or fence", &handshake(PUBLISH, &reader));
    }
}

#[test]
fn volatile_data_may_follow_a_polled_flag_with_no_fence() {
    let writer = PUBLISH.replace("st.global", "st.volatile.global");
    let check = "ld.volatile.global.u32 r0, [b]; setp.ne.u32 p0, r0, 5; @p0 trap;";
    clean((2, 1), &handshake(&writer, &(wait("ld.volatile.global.u32 r0, [a]") + check)));
}

#[test]
fn a_release_or_an_acquire_is_for_its_own_location() {
    let writer = "st.global.u32 [b], 5; st.release.gpu.u32 [a+4], 7;
        @!bug st.release.gpu.u32 [a], 1; st.relaxed.gpu.u32 [a], 2;";
    let read = "\n ld.global.u32 r0, [b]; // here";
    twins((2, 1), Race, "of `b`", &handshake(writer, &(wait("ld.acquire.gpu.u32 r0, [a]") + read)));
    let acquire = "ld.acquire.gpu.u32 r1, [a+4]; @!bug ld.acquire.gpu.u32 r1, [a];";
    twins((2, 1), Race, "of `b`", &handshake(PUBLISH, &(wait("ld.relaxed.gpu.u32 r0, [a]") + acquire + read)));
}

#[test]
fn a_fence_publishes_only_what_came_before_it_in_its_own_thread() {
    let writer = "setp.eq.u32 p1, t, 32; @p1 st.global.u32 [b], 5; or.pred p2, first, p1; @bug mov.pred p2, first;
        @p2 membar.gl; bar.sync 0; @first st.volatile.global.u32 [a], 1;";
    let reader =
        format!("@!first ret; {} membar.gl;\n ld.global.u32 r0, [b]; // here", wait("ld.volatile.u32 r0, [a]"));
    twins((2, 64), Race, "another block", &handshake(writer, &reader));
}

#[test]
fn a_count_that_names_its_order_gets_no_more() {
    let body =
        "st.global.u32 [bi], 5; @bug atom.release.gpu.add.u32 r1, [a], 1; @!bug atom.acq_rel.gpu.add.u32 r1, [a], 1;
        setp.ne.u32 p0, r1, 1; @p0 ret; xor.b64 d0, bi, 4;
        ld.global.u32 r0, [d0]; // here";
    twins((2, 1), Race, "no acquire or fence", body);
}

#[test]
fn one_lane_may_poll_for_its_warp() {
    let reader = "WAIT: @first ld.acquire.gpu.u32 r0, [a]; shfl.sync.idx.b32 r0, r0, 0, 31, -1; setp.eq.u32 p0, r0, 0;
        @p0 bra WAIT; ld.global.u32 r0, [b];";
    clean((2, 32), &handshake(&format!("@!first ret; {PUBLISH}"), reader));
}

const EXCHANGES: [&str; 4] = [
    "setp.ne.u32 p0, r1, 0; vote.sync.any.pred p0, p0, -1;",
    "shfl.sync.bfly.b32 r2, r1, 1, 31, -1;",
    "match.any.sync.b32 r2, r1, -1;",
    "redux.sync.add.u32 r2, r1, -1;",
];

#[test]
fn votes_and_shuffles_do_not_order_a_write() {
    for exchange in EXCHANGES {
        let body = format!(
            "st.shared.u32 [si], t; mov.u32 r1, t; {exchange} @!bug bar.warp.sync -1; xor.b32 r0, si, 4;
            ld.shared.u32 r3, [r0]; // here"
        );
        twins((1, 32), Race, "races with a write", &body);
    }
}

#[test]
fn they_order_only_the_reads_whose_values_they_take() {
    for exchange in EXCHANGES {
        let body = format!(
            "st.shared.u32 [si], t; bar.warp.sync -1; ld.shared.u32 r1, [si]; @bug ld.shared.u32 r4, [si]; {exchange}
            @first st.shared.u32 [s+4], 99; // here"
        );
        twins((1, 32), Race, "races with a read", &body);
    }
}

#[test]
fn the_read_only_cache_is_not_for_what_the_kernel_wrote() {
    let body = "ld.global.nc.u32 r0, [ai]; st.global.u32 [ai], 5; bar.sync 0; xor.b64 d0, ai, 128;
        @!bug ld.global.u32 r0, [d0];
        @bug ld.global.nc.u32 r0, [d0]; // here";
    twins((2, 64), Race, "read-only cache", body);
    let beside = "setp.lt.u32 p0, t, 7; @p0 st.global.u32 [ai], 5; or.pred p1, bug, !p0;
        @p1 ld.global.nc.u32 r0, [ai]; // here";
    twins((1, 32), Race, "a write by the same thread", beside);
}

/// Adds 1 to the volatile `b` under the lock `a`.
fn locked_increment(acquire: &str, release: &str) -> String {
    format!(
        "LOCK: atom.global.cas.b32 r0, [a], 0, 1; setp.ne.u32 p0, r0, 0; @p0 bra LOCK; {acquire}
        ld.volatile.global.u32 r1, [b]; // here
        add.u32 r1, r1, 1; st.volatile.global.u32 [b], r1; {release} atom.global.exch.b32 r0, [a], 0;"
    )
}

#[test]
fn a_lock_around_volatile_data_needs_both_fences() {
    for shape in [(3, 1), (2, 40)] {
        for fence in ["@!bug membar.gl;", "membar.cta; @!bug membar.gl;"] {
            twins(shape, Race, "needs a fence after it is taken", &locked_increment(fence, "membar.gl;"));
            twins(shape, Race, "needs a fence before it is released", &locked_increment("membar.gl;", fence));
        }
    }
}

#[test]
fn a_stale_read_gives_a_wrong_total_and_is_named() {
    let (gpu, ptx) = (Gpu::new(), module("", &locked_increment("membar.gl;", "@!bug membar.gl;")));
    assert_eq!(gpu.run(&ptx, (40, 1), false).b[0], 40);
    assert_eq!(vgpu::take_stale_reads(), []);
    assert!(gpu.run(&ptx, (40, 1), true).b[0] < 40);
    let stale = vgpu::take_stale_reads();
    assert_one(&stale, Race, "volatile read at byte 0 of `b` was stale");
    assert_eq!([&stale[0].site, &stale[0].other].map(|site| site.as_ref().unwrap().stack[0].line), [3, 4]);
    reset(Settings { checks: false, ..Settings::default() });
    assert_eq!(gpu.run(&ptx, (40, 1), true).b[0], 40);
}

#[test]
fn one_thread_may_lock_for_its_block() {
    let body = "@!first bra HELD; LOCK: atom.global.cas.b32 r0, [a], 0, 1; setp.ne.u32 p0, r0, 0; @p0 bra LOCK;
        @!bug membar.gl; HELD: bar.sync 0; mad.wide.u32 d0, t, 4, b;
        ld.volatile.global.u32 r1, [d0]; // here
        add.u32 r1, r1, 1; st.volatile.global.u32 [d0], r1; bar.sync 0; @!first ret;
        membar.gl; st.volatile.u32 [a], 0;";
    twins((3, 64), Race, "after it is taken", body);
}

/// Each check must cost about the same however many threads have held the lock before.
#[test]
fn a_lock_may_pass_through_many_blocks() {
    let body = locked_increment("membar.gl;", "membar.gl;").replace(".volatile", "");
    assert_eq!(Gpu::new().output("", &body, (20_000, 2))[0], 40_000);
}
