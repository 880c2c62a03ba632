//! What a process under `kernelproof exec` and that command say to each other.
//!
//! A process connects to the Unix socket that [`SOCKET_VARIABLE`] names when it first calls CUDA. Each [`Message`] is a
//! line of JSON, and so is the answer to those that have one. Both ends are the same build, so nothing here is stored.

use std::path::PathBuf;

use kernelproof_machine::Finding;
use serde::{Deserialize, Serialize};

pub const SOCKET_VARIABLE: &str = "KERNELPROOF_SESSION";

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Message {
    /// The first message of a connection. The answer is a [`Setup`].
    Hello { pid: u32 },
    /// The answer is an [`Assembled`].
    Assemble { ptx: String, arch: u32 },
    /// The answer is `null`, and comes once the finding is printed, so that it precedes what the program then says.
    Found(Report),
    /// The calls that were refused with an error code which the program has not handled so far. It replaces the last
    /// such list. What is on the list at a checkpoint, or when the connection ends, is a finding.
    Refused(Vec<Report>),
    /// Sent whenever a count changes.
    Launches(Launches),
    /// Something ran on the CPU in place of a GPU library, and so was not checked. It is sent once for each name.
    StandIn { library: String, name: String },
    /// A launch has been running for some seconds, and this is sent again every few.
    Progress { kernel: String, blocks_done: u64, blocks: u64, seconds: u64 },
    /// A test has ended. The answer is any JSON, which the caller of `kernelproofCheckpoint` gets as it is.
    Checkpoint { test: String },
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Setup {
    /// The architecture of each ordinal, such as 90.
    pub devices: Vec<u32>,
    pub seed: u64,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Assembled {
    Cubin(Vec<u8>),
    /// There is no ptxas for this PTX.
    Skipped,
    /// ptxas refuses the PTX, with these words.
    Refused(String),
    Failed(String),
}

/// The kernel launches of one process so far.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Launches {
    /// The user's launches that have run. A library's own are checked too, but not counted.
    pub checked: u64,
    /// Those that are queued or running. If the process ends with any, they were never checked.
    pub pending: u64,
}

/// A finding, with the places on the host that led to it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Report {
    pub finding: Finding,
    /// The call that submitted the work comes first, if it is known.
    pub notes: Vec<Note>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Note {
    /// Words that a place completes, such as "kernel `scale` was launched at".
    pub text: String,
    pub caller: Caller,
}

/// Where the program called CUDA.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Caller {
    /// Innermost first, without the frames of kernelproof itself.
    pub native: Vec<Frame>,
    /// The `file:line` of the user's Python, if the thread was running any.
    pub python: Option<String>,
}

/// A call instruction, as `addr2line` takes it.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Frame {
    /// The executable or shared library.
    pub object: PathBuf,
    /// An address within the instruction, as the object was linked.
    pub address: u64,
}
