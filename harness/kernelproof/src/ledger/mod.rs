//! The checks that a case owes on a device, what became of each, and the status that follows.
//!
//! A check is incomplete from the moment it is planned until something settles it, so forgetting one can never pass.
//! This is a stored format: fields and variants may be added, and none may change.

mod cause;

use std::fmt;

use serde::{Deserialize, Serialize};

pub use cause::{Cause, Reason};

use crate::base::check::Check;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Status {
    Passed,
    Failed,
    Skipped,
    Unsupported,
    #[default]
    Error,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "state", rename_all = "kebab-case")]
pub enum State {
    /// The check ran on so many examples, of which the largest had so many elements.
    Done { examples: usize, elements: u64 },
    /// The user turned the check off.
    Waived(Reason),
    /// By a stated rule, nothing here can do the check.
    OutOfReach(Reason),
    /// The check could have been done, but something broke.
    Incomplete(Reason),
}

impl State {
    /// Why the check was not done.
    pub fn reason(&self) -> Option<&Reason> {
        match self {
            State::Done { .. } => None,
            State::Waived(reason) | State::OutOfReach(reason) | State::Incomplete(reason) => Some(reason),
        }
    }

    /// Of two states of one check, the higher stands. One example that has a check outweighs another that could not
    /// have it, and nothing outweighs a breakdown.
    fn rank(&self) -> u8 {
        match self {
            State::Incomplete(Reason { cause: Cause::Unsettled, .. }) => 0,
            State::Waived(_) | State::OutOfReach(_) => 1,
            State::Done { .. } => 2,
            State::Incomplete(_) => 3,
        }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Entry {
    pub check: Check,
    /// The part of the check that this entry is about, such as "the upper end of `n`". Empty for the check as a whole.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub subject: String,
    #[serde(flatten)]
    pub state: State,
}

impl Entry {
    pub fn new(check: Check, subject: impl Into<String>, state: State) -> Entry {
        Entry { check, subject: subject.into(), state }
    }

    pub fn name(&self) -> String {
        if self.subject.is_empty() { self.check.label() } else { self.subject.clone() }
    }

    pub fn is_done(&self) -> bool {
        matches!(self.state, State::Done { .. })
    }

    pub fn has_cause(&self, cause: Cause) -> bool {
        self.state.reason().is_some_and(|reason| reason.cause == cause)
    }
}

/// Such as `racecheck: --sanitizer off`.
impl fmt::Display for Entry {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&self.name())?;
        let message = self.state.reason().map(|reason| &reason.message).filter(|message| !message.is_empty());
        message.map_or(Ok(()), |message| write!(f, ": {message}"))
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Ledger(Vec<Entry>);

impl Ledger {
    pub fn entries(&self) -> &[Entry] {
        &self.0
    }

    pub fn get(&self, check: Check, subject: &str) -> Option<&Entry> {
        self.0.iter().find(|entry| entry.check == check && entry.subject == subject)
    }

    #[cfg(test)]
    pub fn is_done(&self, check: Check, subject: &str) -> bool {
        self.get(check, subject).is_some_and(Entry::is_done)
    }

    /// Plans a check.
    pub fn owe(&mut self, check: Check, subject: &str) {
        self.record(Entry::new(check, subject, Cause::Unsettled.because("the run did not get to it")));
    }

    /// Settles a planned check as a whole. A check that the case does not owe is left out.
    pub fn settle(&mut self, check: Check, state: State) {
        if self.get(check, "").is_some() {
            self.record(Entry::new(check, "", state));
        }
    }

    /// Settles every entry that is still unsettled.
    pub fn settle_rest(&mut self, state: &State) {
        let unsettled = self.0.iter_mut().filter(|entry| entry.has_cause(Cause::Unsettled));
        unsettled.for_each(|entry| entry.state = state.clone());
    }

    /// Adds an entry, or combines it with the one that has its check and subject.
    pub fn record(&mut self, new: Entry) {
        let Some(old) = self.0.iter_mut().find(|old| old.check == new.check && old.subject == new.subject) else {
            return self.0.push(new);
        };
        match (&mut old.state, new.state) {
            (State::Done { examples, elements }, State::Done { examples: more, elements: size }) => {
                (*examples, *elements) = (*examples + more, size.max(*elements));
            }
            (old, new) if new.rank() > old.rank() => *old = new,
            _ => {}
        }
    }

    /// Takes in the ledger of another run of the same case. What that run left unsettled stays incomplete.
    pub fn absorb(&mut self, mut other: Ledger) {
        let broken = Cause::Broken.because("the run did not get to it");
        self.settle_rest(&broken);
        other.settle_rest(&broken);
        other.0.into_iter().for_each(|entry| self.record(entry));
    }

    pub fn incomplete(&self) -> impl Iterator<Item = &Entry> {
        self.0.iter().filter(|entry| matches!(entry.state, State::Incomplete(_)))
    }

    /// The one function that gives a case its status. `has_failed` is whether the case has a finding that it neither
    /// expects nor waives, lacks one that it expects, or is stopped by the gate.
    pub fn status(&self, has_failed: bool) -> Status {
        match self.incomplete().next() {
            Some(_) if self.incomplete().any(|entry| entry.has_cause(Cause::Unsupported)) => Status::Unsupported,
            Some(_) => Status::Error,
            None if has_failed => Status::Failed,
            None if self.0.iter().any(Entry::is_done) => Status::Passed,
            None => Status::Skipped,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const DONE: State = State::Done { examples: 1, elements: 5 };

    fn status_after(states: &[State]) -> Status {
        let mut ledger = Ledger::default();
        ledger.record(Entry::new(Check::Bounds, "", DONE));
        ledger.owe(Check::Leaks, "");
        states.iter().for_each(|state| ledger.settle(Check::Leaks, state.clone()));
        ledger.status(false)
    }

    #[test]
    fn a_check_passes_only_once_it_is_settled_and_never_after_a_breakdown() {
        let (broken, waived) = (Cause::Broken.because("lost"), Cause::Flag.because("off"));
        assert_eq!(status_after(&[]), Status::Error);
        assert_eq!(status_after(&[DONE]), Status::Passed);
        assert_eq!(status_after(std::slice::from_ref(&waived)), Status::Passed);
        assert_eq!(status_after(&[DONE, broken.clone()]), Status::Error);
        assert_eq!(status_after(&[broken, DONE, waived]), Status::Error);
        assert_eq!(Ledger::default().status(false), Status::Skipped);
    }

    #[test]
    fn another_round_cannot_settle_what_one_left_open() {
        let (mut open, mut done) = (Ledger::default(), Ledger::default());
        open.owe(Check::Leaks, "");
        done.record(Entry::new(Check::Leaks, "", DONE));
        open.absorb(done);
        assert_eq!(open.status(false), Status::Error);
    }
}
