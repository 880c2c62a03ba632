//! Asynchronous copies: nothing touches their footprint until a wait or an mbarrier has shown that they are complete.

use kernelproof_vgpu::FindingKind::{Race, Uninitialized};

use crate::support::*;

const COPY: &str = "cp.async.ca.shared.global [si], [ai], 4;";
const EARLY: &str = "does not wait for the completion of an asynchronous";

fn mbarrier(arrivals: u32) -> String {
    format!(".shared .b64 full; @first mbarrier.init.shared.b64 [full], {arrivals}; bar.sync 0;")
}

const WAIT: &str = "WAIT: mbarrier.try_wait.parity.shared.b64 p0, [full], 0; @!p0 bra WAIT;";

#[test]
fn the_destination_is_not_written_before_the_wait() {
    for write in ["st.shared.u32 [si], 999;", "cp.async.ca.shared.global [si], [bi], 4;"] {
        twins((1, 64), Race, EARLY, &format!("{COPY} @!bug cp.async.wait_all;\n {write} // here"));
    }
}

#[test]
fn the_source_is_not_written_before_the_wait() {
    let body = format!("{COPY} @!bug cp.async.wait_all;\n st.global.u32 [ai], 999; // here");
    twins((2, 64), Race, "an asynchronous read by the same thread", &body);
}

#[test]
fn old_contents_do_not_excuse_an_early_read() {
    let body = format!(
        "st.shared.u32 [si], t; {COPY} @!bug cp.async.commit_group; cp.async.wait_group 0;
        ld.shared.u32 r0, [si]; // here"
    );
    twins((1, 64), Uninitialized, EARLY, &body);
}

#[test]
fn an_arrival_is_not_a_wait() {
    let body = format!(
        "{} {COPY} cp.async.mbarrier.arrive.shared.b64 [full]; mbarrier.arrive.shared.b64 _, [full];
        @bug bra READ; {WAIT}
        READ: ld.shared.u32 r0, [si]; // here",
        mbarrier(64)
    );
    twins((2, 64), Uninitialized, EARLY, &body);
}

#[test]
fn an_mbarrier_tracks_only_the_copies_that_it_is_given() {
    let body = format!(
        "{} @!bug {COPY} cp.async.mbarrier.arrive.noinc.shared.b64 [full]; @bug {COPY} {WAIT} xor.b32 r0, si, 4;
        ld.shared.u32 r0, [r0]; // here",
        mbarrier(32)
    );
    twins((2, 32), Race, EARLY, &body);
}

#[test]
fn each_reader_waits_or_comes_after_one_that_did() {
    let body = format!(
        "{} {COPY} cp.async.mbarrier.arrive.noinc.shared.b64 [full]; bar.sync 0; @!first bra MEET; {WAIT}
        MEET: @!bug bar.sync 0; @first ret; xor.b32 r0, si, 128;
        ld.shared.u32 r0, [r0]; // here",
        mbarrier(64)
    );
    twins((2, 64), Race, EARLY, &body);
}

#[test]
fn a_copy_that_an_mbarrier_tracks_may_also_be_awaited() {
    let start = mbarrier(64);
    let read = "ld.shared.u32 r0, [si];";
    clean(
        (1, 64),
        &format!("{start} {COPY} cp.async.mbarrier.arrive.noinc.shared.b64 [full]; cp.async.wait_all; {read}"),
    );
}

#[test]
fn a_wait_orders_only_the_phase_that_it_saw_end() {
    let body = format!(
        "{} setp.lt.u32 p1, t, 32; @p1 bra READ; @!bug st.shared.u32 [si], t; mbarrier.arrive.shared.b64 _, [full];
        @bug st.shared.u32 [si], t; setp.eq.u32 p2, t, 32; @p2 mbarrier.arrive.shared.b64 _, [full]; ret;
        READ: {WAIT}
        @first ld.shared.u32 r0, [s+128]; // here",
        mbarrier(32)
    );
    twins((1, 64), Race, "at byte 128 of shared `s`", &body);
}

#[test]
fn a_wait_that_fails_orders_nothing() {
    let body = format!(
        "{} st.shared.u32 [si], t; // here
        mbarrier.arrive.shared.b64 d0, [full];
        TEST: mbarrier.test_wait.shared.b64 p0, [full], d0; @bug bra READ; @!p0 bra TEST; READ: xor.b32 r0, si, 128;
        ld.shared.u32 r0, [r0]; // here",
        mbarrier(64)
    );
    twins((1, 64), Race, "shared `s`", &body);
}

#[test]
fn an_arrival_tells_how_many_were_pending_before_it() {
    let body = format!(
        "{} mbarrier.arrive.noComplete.shared.b64 d0, [full], 2; mbarrier.pending_count.b64 r0, d0;
        st.global.u32 [bi], r0;",
        mbarrier(7)
    );
    assert_eq!(Gpu::new().output("", &body, (1, 3)), [7, 5, 3]);
}
