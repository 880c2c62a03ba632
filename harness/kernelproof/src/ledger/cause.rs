//! Why a check was not done. The cause decides the state, so no caller can choose a milder one.

use serde::{Deserialize, Serialize};

use super::State;

/// Reports store these names, so none may change.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Cause {
    /// A flag on the command line turned the check off.
    Flag,
    /// A key of the case turned the check off.
    Key,
    /// The case waives a finding, or that finding ended the examples before this check.
    WaivedFinding,

    /// The case has no reference, or no snapshots.
    NothingToCompare,
    /// The tool is missing, does not start, or is known to misread the kernel.
    NoSanitizer,
    /// The virtual GPU cannot run a launcher that a real GPU did run.
    NotOnVirtualGpu,
    /// The check ran on virtual devices, since the machine lacks what it needs.
    NotOnHardware,
    TooLarge,
    TooSlow,
    /// The profile's budget, or a sweep's, was spent.
    Budget,
    /// The virtual GPU ran only some of a launch's blocks.
    RanInPart,
    NoSuitableExample,
    /// The tolerance cannot tell such an error from rounding.
    Tolerance,
    /// Examples fail before they reach this check.
    Finding,
    /// The CPU did the work of a GPU library, whose own kernels did not run.
    RanOnCpu,
    /// No ptxas here reads some PTX.
    NoAssembler,
    /// The report was written before results had a ledger, and gives its reason in words only.
    Unrecorded,

    /// The check is planned, and nothing has settled it.
    Unsettled,
    /// The virtual GPU lacks an instruction or a call.
    Unsupported,
    /// A worker, a tool, the driver, a file or the case itself broke.
    Broken,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Reason {
    pub cause: Cause,
    /// The cause in words, with its particulars.
    pub message: String,
}

impl Cause {
    /// The state of a check that was not done for this cause.
    pub fn because(self, message: impl Into<String>) -> State {
        let reason = Reason { cause: self, message: message.into() };
        match self {
            Cause::Flag | Cause::Key | Cause::WaivedFinding => State::Waived(reason),
            Cause::NothingToCompare
            | Cause::NoSanitizer
            | Cause::NotOnVirtualGpu
            | Cause::NotOnHardware
            | Cause::TooLarge
            | Cause::TooSlow
            | Cause::Budget
            | Cause::RanInPart
            | Cause::NoSuitableExample
            | Cause::Tolerance
            | Cause::Finding
            | Cause::RanOnCpu
            | Cause::NoAssembler
            | Cause::Unrecorded => State::OutOfReach(reason),
            Cause::Unsettled | Cause::Unsupported | Cause::Broken => State::Incomplete(reason),
        }
    }
}
