//! The lines and branches that the virtual GPU reached, as reports store them.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

/// The coverage of each source file, by its path.
pub type Coverage = BTreeMap<String, FileCoverage>;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct FileCoverage {
    /// How many warps reached each line.
    pub lines: BTreeMap<u32, u64>,
    /// Each entry is a line, the branch's index on that line, and how often it was taken and not taken. They are
    /// sorted.
    pub branches: Vec<(u32, u32, u64, u64)>,
}

/// Adds the counts of `more` to `all`.
pub fn add(all: &mut Coverage, more: &Coverage) {
    for (path, file) in more {
        let sum = all.entry(path.clone()).or_default();
        file.lines.iter().for_each(|(line, warps)| *sum.lines.entry(*line).or_default() += warps);
        for &(line, index, taken, not_taken) in &file.branches {
            match sum.branches.binary_search_by_key(&(line, index), |known| (known.0, known.1)) {
                Ok(at) => sum.branches[at] = (line, index, sum.branches[at].2 + taken, sum.branches[at].3 + not_taken),
                Err(at) => sum.branches.insert(at, (line, index, taken, not_taken)),
            }
        }
    }
}
