//! Line and branch coverage of CUDA source.

use std::{collections::BTreeMap, fmt::Write, sync::Arc};

use rustc_hash::{FxHashMap, FxHashSet};

use crate::program::{Action, Kernel};

/// How often warps reached each line and branch. Lines and branches that none reached are present, with 0.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Coverage {
    /// By the path that the compiler recorded.
    pub files: BTreeMap<String, FileCoverage>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct FileCoverage {
    /// Hits by line.
    pub lines: BTreeMap<u32, u64>,
    /// `[taken, not taken]` by line and by index among the line's branches.
    pub branches: BTreeMap<(u32, u32), [u64; 2]>,
}

impl Coverage {
    /// Adds the counts of `other`.
    fn merge(&mut self, other: &Coverage) {
        for (path, theirs) in &other.files {
            let ours = self.files.entry(path.clone()).or_default();
            for (&line, hits) in &theirs.lines {
                *ours.lines.entry(line).or_default() += hits;
            }
            for (&branch, [taken, not_taken]) in &theirs.branches {
                let counts = ours.branches.entry(branch).or_default();
                *counts = [counts[0] + taken, counts[1] + not_taken];
            }
        }
    }

    /// An lcov tracefile.
    pub fn lcov(&self) -> String {
        let mut text = String::new();
        for (path, file) in &self.files {
            file.write_lcov(path, &mut text).expect("a string takes any text");
        }
        text
    }
}

impl FileCoverage {
    fn write_lcov(&self, path: &str, text: &mut String) -> std::fmt::Result {
        writeln!(text, "SF:{}", path.replace(['\n', '\r'], " "))?;
        for (&(line, index), counts) in &self.branches {
            for (direction, count) in counts.iter().enumerate() {
                let count = if *counts == [0, 0] { "-".to_owned() } else { count.to_string() };
                writeln!(text, "BRDA:{line},{index},{direction},{count}")?;
            }
        }
        let directions_hit = self.branches.values().flatten().filter(|&&count| count > 0).count();
        writeln!(text, "BRF:{}\nBRH:{directions_hit}", 2 * self.branches.len())?;
        for (line, hits) in &self.lines {
            writeln!(text, "DA:{line},{hits}")?;
        }
        let lines_hit = self.lines.values().filter(|&&hits| hits > 0).count();
        writeln!(text, "LF:{}\nLH:{lines_hit}\nend_of_record", self.lines.len())
    }
}

/// How often warps ran each operation, and how many of those times some lanes took or passed a branch.
#[derive(Clone, Copy, Default)]
pub(crate) struct Counts {
    pub hits: u64,
    pub branch: [u64; 2],
}

/// Counts by operation, which are turned into lines only when asked for.
#[derive(Default)]
pub struct Tally {
    /// By fingerprint, so that a module that is loaded again counts as the same.
    kernels: FxHashMap<u64, (Arc<Kernel>, Vec<Counts>)>,
    edges: FxHashSet<(u64, usize, usize)>,
}

impl Tally {
    pub(crate) fn add(&mut self, kernel: &Arc<Kernel>, counts: &[Counts]) {
        let fresh = || (kernel.clone(), vec![Counts::default(); counts.len()]);
        let (_, totals) = self.kernels.entry(kernel.fingerprint).or_insert_with(fresh);
        for (pc, (total, new)) in totals.iter_mut().zip(counts).enumerate() {
            total.hits += new.hits;
            for direction in (0..2).filter(|&direction| new.branch[direction] > 0) {
                if total.branch[direction] == 0 && kernel.ops[pc].guard.is_some() {
                    self.edges.insert((kernel.fingerprint, pc, direction));
                }
                total.branch[direction] += new.branch[direction];
            }
        }
    }

    pub fn edges_reached(&self) -> u64 {
        self.edges.len() as u64
    }

    pub fn take(&mut self) -> Coverage {
        let mut all = Coverage::default();
        self.kernels.drain().for_each(|(_, (kernel, counts))| all.merge(&of_kernel(&kernel, &counts)));
        all
    }
}

/// Kernels by fingerprint, and by whether they ran in clusters of several blocks.
#[derive(Default)]
pub struct LaunchedKernels(FxHashMap<(u64, bool), Arc<Kernel>>);

impl LaunchedKernels {
    pub(crate) fn add(&mut self, kernel: &Arc<Kernel>, in_clusters: bool) {
        self.0.entry((kernel.fingerprint, in_clusters)).or_insert_with(|| kernel.clone());
    }

    /// The source lines of the kernels that ran in clusters, without those that another kernel has too.
    pub fn cluster_lines(&self) -> BTreeMap<String, Vec<u32>> {
        let lines = |in_clusters| {
            let kernels = self.0.iter().filter(move |(key, _)| key.1 == in_clusters);
            let lines = kernels.flat_map(|(_, kernel)| (0..kernel.ops.len() as u32).flat_map(|pc| kernel.lines(pc)));
            lines.map(|at| (&*at.file, at.line))
        };
        let mut only = FxHashSet::from_iter(lines(true));
        if !only.is_empty() {
            lines(false).for_each(|line| _ = only.remove(&line));
        }
        let mut files = BTreeMap::<String, Vec<u32>>::new();
        only.into_iter().for_each(|(file, line)| files.entry(file.to_owned()).or_default().push(line));
        files
    }
}

/// A line counts as often as its busiest operation ran, and so does each line that it was inlined into.
fn of_kernel(kernel: &Kernel, counts: &[Counts]) -> Coverage {
    let mut files: BTreeMap<&str, FileCoverage> = BTreeMap::new();
    for (pc, (op, counts)) in (0..).zip(kernel.ops.iter().zip(counts)) {
        for (depth, at) in kernel.lines(pc).enumerate() {
            let file = files.entry(&at.file).or_default();
            let hits = file.lines.entry(at.line).or_default();
            *hits = counts.hits.max(*hits);
            if depth == 0 && op.guard.is_some() && matches!(op.action, Action::Branch(_)) {
                let index =
                    file.branches.range((at.line, 0)..=(at.line, u32::MAX)).next_back().map_or(0, |last| last.0.1 + 1);
                file.branches.insert((at.line, index), counts.branch);
            }
        }
    }
    Coverage { files: files.into_iter().map(|(path, file)| (path.to_owned(), file)).collect() }
}
