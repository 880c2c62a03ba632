//! The race checker against the PTX memory model's own definitions, on seeded programs with fences, scopes and atomics.
//!
//! Each flag is written and then awaited, so every schedule gives the same observations and the oracle needs none.

use kernelproof_vgpu::{self as vgpu, FindingKind, Settings};
use proptest::{
    prelude::*,
    sample::select,
    strategy::ValueTree,
    test_runner::{RngAlgorithm, TestRng, TestRunner},
};

use crate::support::*;

const PROGRAMS: u64 = 3000;
const BLOCKS: u32 = 3;
const BLOCK_THREADS: u32 = 64;
/// The threads that take part, by their index in the grid: two lanes of one warp and one of another, in each block.
const THREADS: [u32; 9] = [0, 1, 32, 64, 65, 96, 128, 129, 160];
/// Words below this are data, and each handshake has one of the others.
const DATA_WORDS: u32 = 2;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Verb {
    Load,
    Store(u32),
    /// `red`, which reads nothing into the thread.
    Reduce,
    /// Loads until it reads this value.
    Await(u32),
    /// Compares and swaps until it turns 1 into 2.
    Relay,
    Fence,
    Barrier,
}

#[derive(Clone, Copy, Debug)]
struct Operation {
    thread: u32,
    verb: Verb,
    word: u32,
    semantics: &'static str,
    /// Empty for a plain access.
    scope: &'static str,
}

impl Operation {
    fn block(&self) -> u32 {
        self.thread / BLOCK_THREADS
    }

    fn is_access(&self) -> bool {
        !matches!(self.verb, Verb::Fence | Verb::Barrier)
    }

    fn writes(&self) -> bool {
        matches!(self.verb, Verb::Store(_) | Verb::Reduce | Verb::Relay)
    }

    fn releases(&self) -> bool {
        [".release", ".acq_rel", ".sc"].contains(&self.semantics)
    }

    fn acquires(&self) -> bool {
        [".acquire", ".acq_rel", ".sc"].contains(&self.semantics)
    }

    fn is_morally_strong_with(&self, other: &Operation) -> bool {
        let includes =
            |a: &Operation, b: &Operation| !a.scope.is_empty() && (a.scope != ".cta" || a.block() == b.block());
        self.thread == other.thread || includes(self, other) && includes(other, self)
    }

    fn ptx(&self, number: usize) -> String {
        let Operation { thread, verb, word, semantics, scope } = *self;
        let (how, at) = (format!("{semantics}{scope}"), format!("[b+{}]", 4 * word));
        let retry = |value: u32| format!("setp.ne.u32 p0, r0, {value}; @p0 bra START{number};");
        let body = match verb {
            Verb::Barrier => return format!("setp.eq.u32 p0, c, {}; @p0 bar.sync 0;", self.block()),
            Verb::Load => format!("ld{how}.global.u32 r0, {at};"),
            Verb::Store(value) => format!("st{how}.global.u32 {at}, {value};"),
            Verb::Reduce => format!("red{how}.global.add.u32 {at}, 1;"),
            Verb::Await(value) => format!("ld{how}.global.u32 r0, {at}; {}", retry(value)),
            Verb::Relay => format!("atom{how}.global.cas.b32 r0, {at}, 1, 2; {}", retry(1)),
            Verb::Fence => format!("fence{how};"),
        };
        format!("setp.ne.u32 p0, g, {thread}; @p0 bra END{number}; START{number}: {body} END{number}:")
    }
}

/// A relation between the operations of a program.
type Relation = Vec<Vec<bool>>;

fn relation(size: usize, holds: impl Fn(usize, usize) -> bool) -> Relation {
    (0..size).map(|x| (0..size).map(|y| holds(x, y)).collect()).collect()
}

fn transitive(mut pairs: Relation) -> Relation {
    for via in 0..pairs.len() {
        pairs = relation(pairs.len(), |x, y| pairs[x][y] || pairs[x][via] && pairs[via][y]);
    }
    pairs
}

fn has_race(program: &[Operation]) -> bool {
    let (size, all) = (program.len(), || 0..program.len());
    // The manual joins a fence and its flag by program order. The checker lets barriers join them too, as real code
    // does.
    let local = transitive(relation(size, |x, y| {
        let (a, b) = (&program[x], &program[y]);
        x < y && (a.thread == b.thread || a.block() == b.block() && [a.verb, b.verb].contains(&Verb::Barrier))
    }));
    let observation = transitive(relation(size, |x, y| {
        let (write, read) = (&program[x], &program[y]);
        let reads_from = matches!(
            (write.verb, read.verb),
            (Verb::Store(1), Verb::Await(1) | Verb::Relay) | (Verb::Relay, Verb::Await(2))
        );
        reads_from && write.word == read.word && write.is_morally_strong_with(read)
    }));
    let is_fence = |x: usize| program[x].verb == Verb::Fence;
    let release_pattern = |first: usize, write: usize| {
        program[first].releases() && (first == write || is_fence(first) && local[first][write])
    };
    let acquire_pattern =
        |read: usize, last: usize| program[last].acquires() && (read == last || is_fence(last) && local[read][last]);
    let observed: Vec<_> = all().flat_map(|x| all().map(move |y| (x, y))).filter(|&(x, y)| observation[x][y]).collect();
    let base = transitive(relation(size, |x, y| {
        let joins = |&(write, read): &(usize, usize)| release_pattern(x, write) && acquire_pattern(read, y);
        local[x][y] || program[x].is_morally_strong_with(&program[y]) && observed.iter().any(joins)
    }));
    let causality = relation(size, |x, y| base[x][y] || all().any(|z| observation[x][z] && base[z][y]));
    all().any(|y| {
        (0..y).any(|x| {
            let (a, b) = (&program[x], &program[y]);
            let conflict = a.is_access() && b.is_access() && a.word == b.word && (a.writes() || b.writes());
            conflict && !a.is_morally_strong_with(b) && !causality[x][y] && !causality[y][x]
        })
    })
}

/// Makes a program in which threads hand the data on to each other, mostly in the right way.
struct Generator {
    runner: TestRunner,
    program: Vec<Operation>,
}

impl Generator {
    fn pick<T: Clone + std::fmt::Debug + 'static>(&mut self, choices: &[T]) -> T {
        select(choices.to_vec()).new_tree(&mut self.runner).unwrap().current()
    }

    fn one_in(&mut self, count: u32) -> bool {
        (0..count).new_tree(&mut self.runner).unwrap().current() == 0
    }

    fn push(&mut self, thread: u32, verb: Verb, word: u32, semantics: &'static str, scope: &'static str) {
        self.program.push(Operation { thread, verb, word, semantics, scope });
    }

    /// A scope that is seldom too narrow for some threads.
    fn scope_for(&mut self, threads: &[u32]) -> &'static str {
        let one_block = threads.iter().all(|thread| thread / BLOCK_THREADS == threads[0] / BLOCK_THREADS);
        if self.one_in(if one_block { 2 } else { 14 }) { ".cta" } else { self.pick(&[".gpu", ".sys"]) }
    }

    fn access(&mut self, thread: u32) {
        // Each store has a value of its own, so that none is excused as the same.
        let store = Verb::Store(1000 * (1 + self.program.len() as u32));
        let (verb, word) = (self.pick(&[Verb::Load, Verb::Load, store, Verb::Reduce]), self.pick(&[0, 0, 1]));
        let (semantics, scope) =
            if verb == Verb::Reduce { (".relaxed", self.pick(&[".cta", ".gpu"])) } else { ("", "") };
        self.push(thread, verb, word, semantics, scope);
    }

    fn fence(&mut self, thread: u32, threads: &[u32], half: &'static str) {
        let semantics =
            if self.one_in(12) { self.pick(&[".acquire", ".release"]) } else { self.pick(&[".sc", ".acq_rel", half]) };
        let scope = self.scope_for(threads);
        if !self.one_in(12) {
            self.push(thread, Verb::Fence, 0, semantics, scope);
        }
    }

    /// Goes on in another thread of the same block, after a barrier.
    fn barrier(&mut self, thread: u32) -> u32 {
        self.push(thread, Verb::Barrier, 0, "", "");
        thread / BLOCK_THREADS * BLOCK_THREADS + self.pick(&THREADS[..3])
    }

    /// Returns the thread that goes on.
    fn handshake(&mut self, mut from: u32) -> u32 {
        let (word, mut to) = (DATA_WORDS + self.program.len() as u32, self.pick(&THREADS));
        let relay = self.one_in(3).then(|| self.pick(&THREADS));
        let ends = [from, to];
        // With a relay, a flag whose own scope is too narrow would race in only some schedules.
        let [written, read] = [(); 2].map(|()| if relay.is_some() { ".gpu" } else { self.scope_for(&ends) });
        let [releases, acquires] = [(); 2].map(|()| self.one_in(3));
        if !releases {
            self.fence(from, &ends, ".release");
            from = if self.one_in(6) { self.barrier(from) } else { from };
        }
        self.push(from, Verb::Store(1), word, if releases { ".release" } else { ".relaxed" }, written);
        if let Some(relay) = relay {
            let semantics = self.pick(&[".relaxed", ".acquire", ".release", ".acq_rel"]);
            self.push(relay, Verb::Relay, word, semantics, ".gpu");
        }
        let value = 1 + u32::from(relay.is_some());
        self.push(to, Verb::Await(value), word, if acquires { ".acquire" } else { ".relaxed" }, read);
        if !acquires {
            to = if self.one_in(6) { self.barrier(to) } else { to };
            self.fence(to, &ends, ".acquire");
        }
        to
    }

    fn generate(&mut self) -> Vec<Operation> {
        let mut visited = vec![self.pick(&THREADS)];
        self.access(visited[0]);
        for _ in 0..self.pick(&[1, 2, 3, 4, 5]) {
            let from = if self.one_in(5) { self.pick(&visited) } else { visited[visited.len() - 1] };
            let to = if self.one_in(6) { self.barrier(from) } else { self.handshake(from) };
            visited.push(to);
            for _ in 0..self.pick(&[0, 1, 1, 2]) {
                self.access(to);
            }
        }
        std::mem::take(&mut self.program)
    }
}

#[test]
fn a_race_is_reported_exactly_when_the_memory_model_has_one() {
    let rng = TestRng::deterministic_rng(RngAlgorithm::ChaCha);
    let mut generator = Generator { runner: TestRunner::new_with_rng(Default::default(), rng), program: Vec::new() };
    let (gpu, mut racy) = (Gpu::new(), 0);
    for seed in 0..PROGRAMS {
        let program = generator.generate();
        let lines: Vec<String> = program.iter().enumerate().map(|(number, operation)| operation.ptx(number)).collect();
        let ptx = module("", &format!("{} ret;", lines.join("\n"))).replace(".version 8.0", ".version 8.6");
        reset(Settings { seed, ..Settings::default() });
        let words = Words::zeros("b", 64);
        launch(&gpu.stream, &gpu.load(&ptx), (BLOCKS, BLOCK_THREADS), [0, words.0], false).unwrap();
        gpu.stream.synchronize().unwrap();
        let findings = vgpu::take_findings();
        assert!(findings.iter().all(|finding| finding.kind == FindingKind::Race), "{findings:#?}\n{ptx}");
        assert_eq!(!findings.is_empty(), has_race(&program), "seed {seed}: {findings:#?}\n{ptx}");
        racy += u64::from(!findings.is_empty());
    }
    assert!((PROGRAMS / 4..PROGRAMS * 3 / 4).contains(&racy), "only a mix of verdicts tests anything: {racy}");
}
