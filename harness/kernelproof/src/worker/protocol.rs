//! What crosses a worker's socket: one JSON value a line. Both ends are the same executable, so it has no version.

use std::io::{self, BufRead, BufReader, Write};
use std::os::fd::AsRawFd;
use std::os::unix::net::UnixStream;
use std::sync::LazyLock;
use std::time::{Duration, Instant};
use std::{fmt, thread};

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::summary::OutputSummary;
use crate::base::check::{Check, Tool};
use crate::base::coverage::Coverage;
use crate::base::device::DeviceInfo;
use crate::base::finding::{Finding, SourceLine};
use crate::case::Origin;
use crate::case::recipe::Recipe;
use crate::compile::Program;
use crate::ledger::{Cause, Entry, State};

/// Makes a process a worker. It holds the name of the abstract socket to connect to.
pub const SOCKET_VARIABLE: &str = "KERNELPROOF_WORKER";

/// In the place of that name, makes the process a fork server from which workers are forked.
pub const FORK_SERVER_NAME: &str = "fork_server";

/// Holds a worker's [`Environment`] and Python imports, so that a spare can start before anyone speaks to it.
pub const ENVIRONMENT_VARIABLE: &str = "KERNELPROOF_WORKER_ENVIRONMENT";

/// How every mark starts.
pub const MARK: &str = "kernelproof: ";
/// Printed on the worker's standard output, among the sanitizer's reports, between the tasks of one request.
pub const NEXT_MARK: &str = "kernelproof: next";
/// Printed there when the launcher's work has ended.
pub const REFERENCE_MARK: &str = "kernelproof: reference";
/// Printed there when the launcher runs again after a reference.
pub const LAUNCH_MARK: &str = "kernelproof: launch";
/// Printed there around imports and builds by the user's code, which do not count against the time limit.
pub const BUILDING_MARK: &str = "kernelproof: building";
pub const BUILT_MARK: &str = "kernelproof: built";

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Environment {
    /// Real GPUs, with guard pages around every buffer.
    Native,
    /// Real GPUs under compute-sanitizer, with plain allocations.
    Sanitizer(Tool),
    /// Virtual GPUs of these architectures.
    Virtual(Vec<u32>),
}

impl Environment {
    pub fn is_virtual(&self) -> bool {
        matches!(self, Environment::Virtual(_))
    }

    /// Whether outputs can be compared. Three of the sanitizer's tools are too slow to run a reference under.
    pub fn sees_values(&self) -> bool {
        !matches!(self, Environment::Sanitizer(tool) if *tool != Tool::Memcheck)
    }

    /// What the environment itself checks in every launch, with its own entry first.
    pub fn launch_checks(&self) -> Vec<Check> {
        match self {
            Environment::Native => vec![Check::GuardPages, Check::Bounds],
            Environment::Sanitizer(tool) => tool.checks().into(),
            Environment::Virtual(_) => Check::OF_VIRTUAL_GPU.into(),
        }
    }

    /// What a worker here checks in every example, or else says why it could not.
    pub fn checks(&self) -> Vec<Check> {
        let mut checks = self.launch_checks();
        checks.extend(self.is_virtual().then_some(Check::Leaks));
        checks.extend(
            [Check::Inputs, Check::Unwritten, Check::Reference, Check::Predicate].iter().filter(|_| self.sees_values()),
        );
        checks
    }
}

impl fmt::Display for Environment {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Environment::Native => f.write_str("native"),
            Environment::Sanitizer(tool) => tool.fmt(f),
            Environment::Virtual(_) => f.write_str("virtual"),
        }
    }
}

#[derive(Debug, Serialize, Deserialize)]
pub enum Message {
    /// The harness's own kernels, for the first device. No answer.
    Support(Program),
    /// The case of the tasks that follow. Forgets earlier programs. No answer.
    Case(Origin),
    /// Tasks refer to programs by the order in which they came. No answer.
    Program(Program),
    /// The worker runs the first, and goes on while they pass and are quick.
    Run(Vec<Task>),
    /// Runs a kernel with the fault that this worker's sanitizer tool must report.
    PlantedFault,
    Coverage,
}

#[derive(Debug, Serialize, Deserialize)]
pub enum Reply {
    /// The first message, unasked.
    Ready(Vec<DeviceInfo>),
    /// Of the first so many tasks.
    Outcomes(Vec<Outcome>),
    Coverage(Coverage),
    Failed(String),
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Task {
    pub recipe: Recipe,
    pub program: Option<usize>,
    /// The most work that it may take: warp instructions on the virtual GPU, and microseconds on a real one.
    pub limit: u64,
    pub options: TaskOptions,
    /// Makes it a comparison with this, in place of the usual checks.
    pub baseline: Option<Baseline>,
    /// That of the baseline.
    pub old_program: Option<usize>,
}

/// An earlier revision of the case.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Baseline {
    pub case: Origin,
    /// Whether their times are compared, or their outputs.
    pub timed: bool,
}

/// How an example compares with its [`Baseline`].
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Compared {
    Same,
    /// Some outputs differ; findings say if by too much.
    Close,
    /// The old version's seconds and the new one's, round by round.
    Timed(Vec<[f64; 2]>),
}

/// What a task asks for beside the usual checks, or in place of them.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct TaskOptions {
    /// Summarise the outputs, for a snapshot.
    pub summary: bool,
    /// With the summary, say how far another correct result could be from each of its numbers.
    pub allowances: bool,
    /// Sample the outputs, to notice a case that is too weak to tell right from wrong.
    pub signals: bool,
    /// Say whether an output that is 10% off would have passed.
    pub sensitivity: bool,
    /// Run the launcher again, and compare the bits.
    pub second_run: bool,
    pub gradient: bool,
    /// Leave the outputs unchecked.
    pub skip_values: bool,
    /// Check them all the same if a load was stale. Hardware seldom shows what comes of that.
    pub follow_stale_reads: bool,
    /// Fill the outputs with this byte before the case's `check` sees them, and judge them in no other way.
    pub garbage_outputs: Option<u8>,
    /// Let the virtual GPU run only some blocks of a launch that would outlast the limit.
    pub in_part: bool,
    /// Where the launcher runs in part, compare the elements that it and the reference both wrote.
    pub compare_in_part: bool,
}

/// What one example showed. The default is no pass, since it names no check.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Outcome {
    /// Causes before effects.
    pub findings: Vec<Finding>,
    /// Why the example did not run to its end.
    pub stop: Option<Stop>,
    /// The checks that it had.
    pub checks: Vec<Check>,
    /// The checks that it could not have, and what became of particular parts of checks.
    pub entries: Vec<Entry>,
    /// Whether a kernel was launched; taken for granted where a launcher's work cannot be seen.
    pub launched: bool,
    /// On the virtual GPU: whether the launcher made a call that the manual leaves undefined, and hardware may let pass.
    pub has_undefined_call: bool,
    /// On the virtual GPU: by file, the source lines that only the launcher's kernels in clusters have.
    pub cluster_lines: Vec<(String, Vec<u32>)>,
    /// Under racecheck: the lines of each report. A finding stands for all those at one place, and has only users' lines.
    pub race_reports: Vec<Vec<SourceLine>>,
    /// Whether the process can run nothing more.
    pub ruined: bool,
    /// On the virtual GPU: the warp instructions of all the launcher's calls and the reference's.
    pub instructions: u64,
    /// On the virtual GPU: the warp instructions of one call of the launcher.
    pub launcher_instructions: u64,
    /// On the virtual GPU: the launcher's allocations.
    pub allocations: u64,
    /// On the virtual GPU: how many allocations the launcher holds from all the calls that it has completed.
    pub held: usize,
    /// On the virtual GPU: the branch directions that this worker has seen so far.
    pub edges: u64,
    /// The largest error, as a share of its allowance.
    pub error_share: f64,
    /// An output that would have passed if it were 10% off.
    pub insensitive_output: Option<String>,
    pub signals: Vec<Signal>,
    pub summary: Vec<OutputSummary>,
    pub compared: Option<Compared>,
}

impl Outcome {
    pub fn stopped(stop: Stop) -> Outcome {
        Outcome { stop: Some(stop), ..Outcome::default() }
    }

    pub fn ruined_by(stop: Stop) -> Outcome {
        Outcome { ruined: true, ..Outcome::stopped(stop) }
    }

    /// Whether it says nothing at all of the example.
    pub fn is_silent(&self) -> bool {
        self.findings.is_empty() && self.stop.is_none() && self.checks.is_empty() && self.compared.is_none()
    }

    pub fn has_passed(&self) -> bool {
        self.findings.is_empty() && self.ran_to_its_end()
    }

    /// Whether the example had its checks, whatever they found.
    pub fn ran_to_its_end(&self) -> bool {
        self.stop.is_none() && !self.ruined && !self.checks.is_empty()
    }

    /// For an example that a real GPU has run to its end: why the virtual GPU could not, since it then lacks something.
    pub fn obstacle_on_model(&self) -> Option<State> {
        let why = match &self.stop {
            Some(Stop::Unsupported(why) | Stop::Error(why)) => why,
            _ if self.has_undefined_call => return None,
            _ => &self.findings.iter().find(|finding| finding.kind.prevents_launch())?.message,
        };
        Some(Cause::NotOnVirtualGpu.because(format!("the virtual GPU cannot run this case: {why}")))
    }

    pub fn is_compared_in_part(&self) -> bool {
        let ran_in_part = self.entries.iter().any(|entry| entry.has_cause(Cause::RanInPart));
        ran_in_part && self.checks.contains(&Check::Reference)
    }

    /// Whether the example had this check in all its parts.
    pub fn had_whole(&self, check: Check) -> bool {
        self.checks.contains(&check)
            && !self.entries.iter().any(|entry| entry.check == check && entry.subject.is_empty())
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, thiserror::Error)]
pub enum Stop {
    /// The virtual GPU lacks something.
    #[error("{0}")]
    Unsupported(String),
    /// The case or the harness is at fault.
    #[error("{0}")]
    Error(String),
    /// The worker died, or its sanitizer stopped looking.
    #[error("{0}")]
    Lost(String),
    #[error("the reference failed: {0}")]
    ReferenceFailed(String),
    /// With `is_progressing`, the blocks of one launch were still finishing, so the launch is only long.
    #[error("the launcher was still running at the limit")]
    OutOfTime { is_progressing: bool },
    #[error("the reference was still running at the limit")]
    ReferenceOutOfTime,
    /// On the example itself, before any rerun.
    #[error("the reference's first run had not ended at the limit")]
    ReferenceNeverEnded,
    #[error("the device has too little memory")]
    TooLarge,
}

/// What a sample of one expected output looks like, by which a case that is too weak to tell is noticed.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Signal {
    pub arg: usize,
    /// The least and greatest finite values.
    pub range: Option<(f64, f64)>,
    /// Whether an output of zeros would fail.
    pub tells_from_zeros: bool,
}

pub fn send(mut socket: impl Write, message: &impl Serialize) -> io::Result<()> {
    let mut line = serde_json::to_vec(message)?;
    line.push(b'\n');
    socket.write_all(&line)
}

pub fn receive<T: DeserializeOwned>(socket: &mut impl BufRead) -> io::Result<T> {
    let mut line = Vec::new();
    socket.read_until(b'\n', &mut line)?;
    Ok(serde_json::from_slice(&line)?)
}

/// Watches a socket for a moment without sleeping. An example takes a GPU less time than a sleeping process takes to wake.
pub fn linger(socket: &BufReader<UnixStream>) {
    static HAS_SPARE_CORES: LazyLock<bool> =
        LazyLock::new(|| thread::available_parallelism().is_ok_and(|cores| cores.get() > 2));
    let (started, mut watched) =
        (Instant::now(), libc::pollfd { fd: socket.get_ref().as_raw_fd(), events: libc::POLLIN, revents: 0 });
    let is_worthwhile =
        || *HAS_SPARE_CORES && socket.buffer().is_empty() && started.elapsed() < Duration::from_micros(300);
    // SAFETY: `watched` is one valid `pollfd`.
    while is_worthwhile() && unsafe { libc::poll(&mut watched, 1, 0) } == 0 {}
}
