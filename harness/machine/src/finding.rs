//! What the machine and its checkers report.

use std::{collections::HashMap, fmt};

use serde::{Deserialize, Serialize};

/// A line of CUDA source. Code compiled without `-lineinfo` has lines of the file `<ptx>`.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct SourceLine {
    pub file: String,
    pub line: u32,
}

/// An instruction, and the thread that ran it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Site {
    /// The entry's name in the PTX, which is mangled unless it is `extern "C"`.
    pub kernel: String,
    /// Innermost first, through inlined and real calls.
    pub stack: Vec<SourceLine>,
    pub block: [u32; 3],
    pub thread: [u32; 3],
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[non_exhaustive]
pub enum FindingKind {
    /// Use after free too.
    OutOfBounds,
    Misaligned,
    Race,
    /// A divergent barrier, a bad mask or a deadlock.
    Sync,
    Uninitialized,
    /// A launch that the device refuses.
    Launch,
    WrongDevice,
    WrongStream,
    NoImage,
    Trap,
    /// Proved: the kernel came back to a state that it had been in.
    EndlessLoop,
    /// Not a verdict on the kernel: it needed more than [`Settings::max_instructions`](crate::Settings).
    BudgetExceeded,
    /// Not a verdict on the kernel: the machine lacks something.
    Unsupported,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Finding {
    pub kind: FindingKind,
    pub message: String,
    pub site: Option<Site>,
    /// The earlier access of a race, or the other barrier of a divergent pair.
    pub other: Option<Site>,
    /// Later findings of its kind and site that have another second site. They are one bug, unless a waiver names the
    /// second site of only some.
    pub alike: Vec<Finding>,
}

/// Why a kernel was stopped. A driver turns it into the error that hardware gives.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fault {
    IllegalAddress,
    MisalignedAddress,
    /// A branch or call to something that is not code.
    InvalidPc,
    /// Operands that an instruction cannot work with, such as an invalid tensor map.
    IllegalInstruction,
    Assert,
    StackOverflow,
    Timeout,
    /// A trap, or a misuse of a barrier or a warp operation.
    Other,
}

impl Finding {
    /// A finding about a driver call, which has no place in a kernel.
    pub fn host(kind: FindingKind, message: impl Into<String>) -> Finding {
        Finding::new(kind, message.into(), None, None)
    }

    pub(crate) fn new(kind: FindingKind, message: String, site: Option<Site>, other: Option<Site>) -> Finding {
        Finding { kind, message, site, other, alike: Vec::new() }
    }

    /// Itself, and then those that are [alike](Self::alike).
    pub fn variants(&self) -> impl Iterator<Item = &Finding> {
        std::iter::once(self).chain(&self.alike)
    }
}

/// Findings in order of occurrence, one for each kind and place.
#[derive(Default)]
pub struct Findings {
    list: Vec<Finding>,
    positions: HashMap<(FindingKind, Place), usize>,
}

#[derive(PartialEq, Eq, Hash)]
enum Place {
    Kernel(Vec<SourceLine>),
    Host(String),
}

impl Findings {
    pub fn push(&mut self, finding: Finding) {
        let place = match &finding.site {
            Some(site) => Place::Kernel(site.stack.clone()),
            None => Place::Host(finding.message.clone()),
        };
        let position = *self.positions.entry((finding.kind, place)).or_insert(self.list.len());
        let Some(first) = self.list.get_mut(position) else { return self.list.push(finding) };
        let second_site = |finding: &Finding| finding.other.as_ref().map(|other| other.stack.clone());
        if first.variants().all(|known| second_site(known) != second_site(&finding)) {
            first.alike.push(finding);
        }
    }

    pub fn take(&mut self) -> Vec<Finding> {
        std::mem::take(self).list
    }
}

impl fmt::Display for SourceLine {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.file, self.line)
    }
}

/// A number of bytes as a person would say it.
pub struct Bytes(pub u64);

impl fmt::Display for Bytes {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.0 {
            1 => write!(f, "1 byte"),
            bytes @ ..0x10_0000 => write!(f, "{bytes} bytes"),
            bytes @ ..0x4000_0000 => write!(f, "{:.1} MiB", bytes as f64 / f64::from(1 << 20)),
            bytes => write!(f, "{:.1} GiB", bytes as f64 / f64::from(1 << 30)),
        }
    }
}
