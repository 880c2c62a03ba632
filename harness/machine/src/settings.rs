//! How the machine runs, and how much it has done.

/// How the machine runs, until it is configured anew.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Settings {
    /// Drives the order of blocks and warps. The same seed gives the same result on any number of cores.
    pub seed: u64,
    /// The budget of warp instructions, for all launches together.
    pub max_instructions: u64,
    /// The driver allocation, counted from 0, that fails with `OUT_OF_MEMORY`.
    pub fail_allocation: Option<u64>,
    /// Without checks only faults are found: no races, unwritten reads or stream errors, and there is no coverage.
    pub checks: bool,
    /// Of a launch that would not fit the budget, run only the blocks at the ends of the grid and those where an
    /// offset crosses 2^31 or 2^32, and cut short any that is too long. Results are then incomplete, and reads of
    /// unwritten memory are no longer reported.
    pub partial: bool,
}

impl Default for Settings {
    fn default() -> Self {
        Settings { seed: 0, max_instructions: 4_000_000_000, fail_allocation: None, checks: true, partial: false }
    }
}

/// What the machine has done since it was last configured.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Stats {
    /// Warp instructions.
    pub instructions: u64,
    pub launches: u64,
    /// Requests to the driver for device memory, failed ones too.
    pub allocations: u64,
    /// The most bytes that one of those requests asked for.
    pub largest_allocation: u64,
    /// The warp instructions of the last launch since one of its blocks finished. Where the budget ran out, few mean
    /// that the launch was only long.
    pub instructions_since_progress: u64,
    /// Whether a block was really skipped or cut short.
    pub partial: bool,
}
