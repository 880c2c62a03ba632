//! Calls that the driver has refused with an error code, which are findings only if the program does not handle them.
//!
//! A program may ask for more than a device has, and fall back on less. It has handled a refusal once it has read the
//! error, and has then had other work accepted on the same thread. If that work does not make up for the refused call,
//! the results show it, as they do on hardware.

use std::{
    cell::Cell,
    thread::{self, ThreadId},
};

use kernelproof_machine::Finding;

thread_local! {
    /// Whether the runtime holds an error that `cudaGetLastError` has not read. `<<<>>>` returns its error in no other
    /// way. The driver's own callers get each error as the call's result.
    static ERROR_IS_UNREAD: Cell<bool> = const { Cell::new(false) };
}

pub(crate) fn set_error_unread(unread: bool) {
    ERROR_IS_UNREAD.set(unread);
}

#[derive(Default)]
pub(crate) struct Refusals(Vec<(ThreadId, Finding)>);

impl Refusals {
    pub fn push(&mut self, finding: Finding) {
        let refusal = (thread::current().id(), finding);
        if !self.0.contains(&refusal) {
            self.0.push(refusal);
        }
    }

    /// This thread has had a launch, a memset or a copy to a device accepted.
    pub fn note_accepted_work(&mut self) {
        if !ERROR_IS_UNREAD.get() {
            self.0.retain(|(thread, _)| *thread != thread::current().id());
        }
    }

    pub fn unhandled(&self) -> Vec<Finding> {
        self.0.iter().map(|(_, finding)| finding.clone()).collect()
    }

    pub fn take_unhandled(&mut self) -> impl Iterator<Item = Finding> {
        self.0.drain(..).map(|(_, finding)| finding)
    }
}
