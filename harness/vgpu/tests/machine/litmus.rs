//! The usual litmus tests. A weak outcome must never appear where the memory model forbids it, and must appear for some
//! seed once any one fence is missing or too narrow.

use kernelproof_vgpu::{self as vgpu, FindingKind, Settings};

use crate::support::*;

const SEEDS: u64 = 64;

/// Each thread is a list of steps on the variables `x`, `y` and `z`:
/// - `x=1` stores, `x+1` adds atomically, and `x?1` waits for a value.
/// - `x!0` loads, and the outcome is weak if every such load gives the value named.
/// - `F` is a fence.
#[derive(Clone, Copy)]
struct Litmus {
    threads: &'static [&'static str],
    fence: &'static str,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Placement {
    Warps,
    Blocks,
}

impl Litmus {
    fn fences(self) -> usize {
        self.threads.concat().matches('F').count()
    }

    /// `scopes` has one for each fence, or none to leave it out. The data `x` is `plain` or relaxed.
    fn ptx(self, placement: Placement, scopes: &[Option<&str>], plain: bool) -> String {
        let (mut scopes, mut body) = (scopes.iter(), String::new());
        for (thread, steps) in self.threads.iter().enumerate() {
            let index = thread * if placement == Placement::Warps { 32 } else { 1 };
            body += &format!("setp.ne.u32 p0, g, {index}; @p0 bra END{thread};\n");
            for (number, step) in steps.split(' ').enumerate() {
                let [variable, verb, value] = step.as_bytes()[..] else {
                    body.extend(scopes.next().unwrap().map(|scope| format!("fence.{}.{scope};\n", self.fence)));
                    continue;
                };
                let how = if plain && variable == b'x' { "global" } else { "relaxed.gpu.global" };
                let (at, value) = (format!("[b+{}]", 4 * (variable - b'x')), value - b'0');
                let load = format!("ld.{how}.u32 r0, {at}; setp.ne.u32 p0, r0, {value};");
                body += &match verb {
                    b'=' => format!("st.{how}.u32 {at}, {value};\n"),
                    b'+' => format!("red.{how}.add.u32 {at}, {value};\n"),
                    b'?' => format!("WAIT{thread}_{number}: {load} @p0 bra WAIT{thread}_{number};\n"),
                    _ => format!("{load} @p0 st.global.u32 [b+12], 1;\n"),
                };
            }
            body += &format!("END{thread}:\n");
        }
        module("", &(body + "ret;"))
    }

    /// For how many seeds the outcome is weak, and for how many there is a race.
    fn run(self, gpu: &Gpu, placement: Placement, scopes: &[Option<&str>], plain: bool) -> (u64, u64) {
        let (kernel, count) = (gpu.load(&self.ptx(placement, scopes, plain)), self.threads.len() as u32);
        let (mut weak, mut racy) = (0, 0);
        for seed in 0..SEEDS {
            reset(Settings { seed, ..Settings::default() });
            let words = Words::zeros("b", 4);
            let shape = if placement == Placement::Warps { (1, 32 * count) } else { (count, 1) };
            launch(&gpu.stream, &kernel, shape, [0, words.0], false).unwrap();
            weak += u64::from(words.read(4)[3] == 0);
            let findings = vgpu::take_findings();
            assert!(findings.iter().all(|finding| finding.kind == FindingKind::Race), "{findings:#?}");
            racy += u64::from(!findings.is_empty());
        }
        (weak, racy)
    }

    /// Gives `check` each placement and choice of scopes, and whether those forbid the weak outcome.
    fn variants(self, mut check: impl FnMut(Placement, &[Option<&str>], bool)) {
        for placement in [Placement::Warps, Placement::Blocks] {
            let is_enough =
                |scope| scope == Some("cta") && placement == Placement::Warps || matches!(scope, Some("gpu" | "sys"));
            for scope in [Some("cta"), Some("gpu"), Some("sys")] {
                check(placement, &vec![scope; self.fences()], is_enough(scope));
            }
            for (index, scope) in (0..self.fences()).flat_map(|index| [(index, None), (index, Some("cta"))]) {
                let mut scopes = vec![Some("gpu"); self.fences()];
                scopes[index] = scope;
                check(placement, &scopes, is_enough(scope));
            }
        }
    }

    fn needs_every_fence(self) -> Self {
        let gpu = Gpu::new();
        self.variants(|placement, scopes, forbidden| {
            let (weak, racy) = self.run(&gpu, placement, scopes, false);
            assert_eq!((weak == 0, racy), (forbidden, 0), "{placement:?} {scopes:?}");
        });
        self
    }

    /// With plain data, what allowed a weak outcome is a race, on every seed.
    fn races_without_any(self) {
        let gpu = Gpu::new();
        self.variants(|placement, scopes, forbidden| {
            let (_, racy) = self.run(&gpu, placement, scopes, true);
            assert_eq!(racy, if forbidden { 0 } else { SEEDS }, "{placement:?} {scopes:?}");
        });
    }

    fn is_weak(self) -> bool {
        self.run(&Gpu::new(), Placement::Blocks, &vec![Some("gpu"); self.fences()], false).0 > 0
    }
}

#[test]
fn message_passing() {
    let threads = &["x=1 F y=1", "y?1 F x!0"];
    Litmus { threads, fence: "acq_rel" }.needs_every_fence().races_without_any();
    Litmus { threads, fence: "sc" }.races_without_any();
}

#[test]
fn store_buffering() {
    let threads = &["x=1 F y!0", "y=1 F x!0"];
    Litmus { threads, fence: "sc" }.needs_every_fence();
    assert!(Litmus { threads, fence: "acq_rel" }.is_weak());
}

#[test]
fn write_to_read_causality() {
    Litmus { threads: &["x=1", "x?1 F y=1", "y?1 F x!0"], fence: "acq_rel" }.needs_every_fence();
}

#[test]
fn isa2() {
    let threads = &["x=1 F y=1", "y?1 F z=1", "z?1 F x!0"];
    Litmus { threads, fence: "acq_rel" }.needs_every_fence().races_without_any();
}

#[test]
fn independent_reads_of_independent_writes() {
    let threads = &["x=1", "y=1", "x?1 F y!0", "y?1 F x!0"];
    Litmus { threads, fence: "sc" }.needs_every_fence();
    assert!(Litmus { threads, fence: "acq_rel" }.is_weak());
}

#[test]
fn reads_of_one_location_are_coherent() {
    let is_weak = |threads| Litmus { threads, fence: "" }.is_weak();
    assert!(!is_weak(&["x=1", "x?1 x!0"]));
    assert!(!is_weak(&["x=1 x=2", "x!2 x!1"]));
    assert!(!is_weak(&["x=1", "x=2 x!0"]));
    assert!(is_weak(&["x=1 x=2 y=1", "y?1 x!1 x!2"]));
}

#[test]
fn a_release_sequence_goes_on_through_atomics_but_not_stores() {
    let fence = "acq_rel";
    Litmus { threads: &["x=1 F y=1", "y?1 y+1", "y?2 F x!0"], fence }.needs_every_fence().races_without_any();
    assert!(Litmus { threads: &["x=1 F y=1", "y?1 y=2 z=1", "z?1 y?2 F x!0"], fence }.is_weak());
}
