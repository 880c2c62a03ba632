//! Proves that a block is in an endless loop.
//!
//! **Rule.** A block that comes back to a state that it was in before, with memory unchanged, never finishes unless
//! another block changes memory. That needs no manual: the executor is deterministic.
//!
//! **What it can miss.** A loop whose state keeps changing, as with a 64-bit counter. That one spends the budget
//! instead.

/// Turns without a change to memory before the first snapshot, so that busy kernels pay nothing.
const QUIET_TURNS_BEFORE_SNAPSHOT: u64 = 8;

/// Brent's cycle detection on the states that a block is in after each turn.
pub(super) struct CycleDetector<State> {
    memory_version: u64,
    quiet_turns: u64,
    snapshot: Option<State>,
}

impl<State> Default for CycleDetector<State> {
    fn default() -> Self {
        CycleDetector { memory_version: 0, quiet_turns: 0, snapshot: None }
    }
}

impl<State> CycleDetector<State> {
    /// Whether the block has been in this very state before, with no change to memory since.
    pub fn repeats(&mut self, memory_version: u64, is: impl Fn(&State) -> bool, copy: impl Fn() -> State) -> bool {
        if memory_version != self.memory_version {
            *self = CycleDetector { memory_version, ..CycleDetector::default() };
        }
        if self.snapshot.as_ref().is_some_and(is) {
            return true;
        }
        self.quiet_turns += 1;
        if self.quiet_turns >= QUIET_TURNS_BEFORE_SNAPSHOT && self.quiet_turns.is_power_of_two() {
            self.snapshot = Some(copy());
        }
        false
    }
}
