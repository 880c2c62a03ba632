//! The race checker against a model that compares every pair of accesses, on random kernels.

use kernelproof_vgpu::{self as vgpu, FindingKind, Settings};
use proptest::{prelude::*, sample::select, test_runner::RngSeed};

use crate::support::*;

const BLOCKS: u32 = 2;
const THREADS: u32 = 64;
/// Offsets of the global array, at which warps are aligned, are not, and cross into another page.
const STARTS: [u64; 3] = [0, 24, 4000];

#[derive(Clone, Copy, Debug, PartialEq)]
enum Verb {
    Load,
    Store,
    Add,
}

/// Threads `from..threads` of each block access element `((index ^ flip) >> shift) + skew`, of `width` bytes.
#[derive(Clone, Copy, Debug)]
struct Access {
    verb: Verb,
    width: u32,
    from: u32,
    threads: u32,
    flip: u32,
    shift: u32,
    skew: u32,
}

#[derive(Clone, Copy, Debug)]
enum Step {
    Access(Access),
    /// Aligned groups of this many threads meet.
    Meet(u32),
}

fn step() -> impl Strategy<Value = Step> {
    let verbs = select(&[Verb::Load, Verb::Load, Verb::Store, Verb::Store, Verb::Add]);
    let widths = select(&[4, 4, 4, 4, 2, 8]);
    let threads = select(&[(0, 64), (0, 64), (0, 64), (0, 64), (0, 40), (1, 41), (0, 1)]);
    let (flips, shifts, skews) =
        (select(&[0, 0, 0, 1, 16, 32]), select(&[0, 0, 0, 0, 0, 1, 5]), select(&[0, 0, 0, 0, 1]));
    let access =
        (verbs, widths, threads, flips, shifts, skews).prop_map(|(verb, width, (from, threads), flip, shift, skew)| {
            let width = if verb == Verb::Add { 4 } else { width };
            Step::Access(Access { verb, width, from, threads, flip, shift, skew })
        });
    prop_oneof![3 => access, 2 => select(&[16, 32, THREADS]).prop_map(Step::Meet)]
}

/// Every store writes a value of its own, so that none is excused as the same.
fn ptx(steps: &[Step], shared: bool) -> String {
    let (index, base) = if shared { ("t", "cvta.shared.u64 d1, s;") } else { ("g", "mov.u64 d1, b;") };
    let lines = steps.iter().enumerate().map(|(number, step)| match *step {
        Step::Meet(THREADS) => "bar.sync 0;".to_owned(),
        Step::Meet(32) => "bar.warp.sync -1;".to_owned(),
        Step::Meet(_) => "and.b32 r0, t, 16; shl.b32 r0, 0xffff, r0; bar.warp.sync r0;".to_owned(),
        Step::Access(Access { verb, width, from, threads, flip, shift, skew }) => {
            let access = match verb {
                Verb::Load => format!("ld.u{} d3, [d0]", 8 * width),
                Verb::Store => format!("st.u{} [d0], d2", 8 * width),
                Verb::Add => "red.add.u32 [d0], 0".to_owned(),
            };
            format!(
                "xor.b32 r0, {index}, {flip}; shr.u32 r0, r0, {shift}; add.u32 r0, r0, {skew}; \
                mad.wide.u32 d0, r0, {width}, d1; add.u32 r1, g, {}; cvt.u64.u32 d2, r1; \
                mul.lo.u64 d2, d2, 0x0001000100010001; setp.lt.u32 p0, t, {threads}; \
                setp.ge.and.u32 p0, t, {from}, p0; @p0 {access};",
                1 + 128 * number
            )
        }
    });
    let clear = "mad.wide.u32 d0, t, 16, d1; st.v2.u64 [d0], {0, 0}; bar.sync 0;";
    module("", &format!("{base} {}\n{}", if shared { clear } else { "" }, lines.collect::<Vec<_>>().join("\n")))
}

fn has_race(steps: &[Step], shared: bool) -> bool {
    let mut touches = Vec::new();
    for (number, step) in steps.iter().enumerate() {
        let Step::Access(access) = step else { continue };
        let takes_part = |g: &u32| (access.from..access.threads).contains(&(g % THREADS));
        for thread in (0..if shared { THREADS } else { BLOCKS * THREADS }).filter(takes_part) {
            let start = (((thread ^ access.flip) >> access.shift) + access.skew) * access.width;
            touches.push((number, thread, access.verb, start..start + access.width));
        }
    }
    touches.iter().enumerate().any(|(index, (now, thread, verb, bytes))| {
        touches[..index].iter().any(|(before, other, other_verb, other_bytes)| {
            let meets = |step: &Step| matches!(step, Step::Meet(group) if thread / group == other / group);
            bytes.start < other_bytes.end
                && other_bytes.start < bytes.end
                && thread != other
                && (verb != other_verb || *verb == Verb::Store)
                && !steps[*before..*now].iter().any(meets)
        })
    })
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 1500, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]
    #[test]
    fn a_race_is_reported_exactly_when_there_is_one(steps in prop::collection::vec(step(), 2..7), shared: bool, seed: u64, start in select(&STARTS)) {
        let gpu = Gpu::new();
        reset(Settings { seed, ..Settings::default() });
        let out = Words::zeros("b", 2048);
        launch(&gpu.stream, &gpu.load(&ptx(&steps, shared)), (BLOCKS, THREADS), [0, out.0 + start], false).unwrap();
        let findings = vgpu::take_findings();
        prop_assert!(findings.iter().all(|finding| finding.kind == FindingKind::Race), "{findings:?}");
        prop_assert_eq!(!findings.is_empty(), has_race(&steps, shared));
    }
}
