//! How hard to try. `Suite::test` reads the same settings from the environment.

use std::fmt;
use std::hash::{BuildHasher, RandomState};
use std::path::PathBuf;
use std::sync::LazyLock;
use std::time::Instant;

use clap::{Args, ValueEnum};
use serde::{Deserialize, Serialize};

use crate::base::files;
use crate::base::text::join;
use crate::case::constant;
use crate::compile::Compiler;
use crate::example::mix;
use crate::executor::DeviceChoice;
use crate::expr::Value;

#[derive(Args, Clone, Debug)]
pub struct Settings {
    /// all, gpu, gpu:N, virtual, virtual:sm_XX, or sm_XX (a card if there is one); several with commas [default: all, which is every GPU or else the virtual one]
    #[arg(long = "device", env = "KERNELPROOF_DEVICE", value_name = "DEVICE", value_delimiter = ',')]
    pub devices: Vec<DeviceChoice>,
    /// How many examples each case gets, and how large
    #[arg(long, env = "KERNELPROOF_PROFILE", value_enum, default_value_t)]
    pub profile: Profile,
    /// Generate exactly this many examples for each case
    #[arg(long, env = "KERNELPROOF_EXAMPLES", value_name = "N")]
    pub examples: Option<usize>,
    /// Repeat the run that printed this seed [default: a fresh one]
    #[arg(long, env = "KERNELPROOF_SEED", value_name = "N", default_value_t = *FRESH_SEED, hide_default_value = true)]
    pub seed: u64,
    /// Pin a variable
    #[arg(long = "set", value_name = "VAR=VALUE", value_parser = pin)]
    pub pins: Vec<(String, Value)>,
    /// What to do with snapshots/
    #[arg(long, env = "KERNELPROOF_SNAPSHOTS", value_enum, default_value_t)]
    pub snapshots: SnapshotMode,
    /// Whether to run compute-sanitizer on real GPUs
    #[arg(long, env = "KERNELPROOF_SANITIZER", value_enum, default_value_t)]
    pub sanitizer: SanitizerMode,
    /// Whether real GPUs get a short pass on the virtual one, for what hardware cannot see
    #[arg(long, env = "KERNELPROOF_VIRTUAL_PASS", value_enum, default_value_t)]
    pub virtual_pass: Switch,
    /// NVRTC's version (11.8, 12 or 13) or a toolkit's folder; several with commas [default: auto]
    #[arg(long = "compiler", env = "KERNELPROOF_COMPILER", value_name = "COMPILER", value_delimiter = ',')]
    pub compilers: Vec<Compiler>,
    /// A compiler flag for every case
    #[arg(long = "option", value_name = "FLAG", allow_hyphen_values = true)]
    pub options: Vec<String>,
    /// Run every case once with each of these sets of compiler flags; '' is the set of none
    #[arg(long = "option-set", value_name = "FLAGS", allow_hyphen_values = true, value_parser = flags)]
    pub option_sets: Vec<Flags>,
    /// Save counterexamples here, and not under snapshots/
    #[arg(long, env = "KERNELPROOF_ARTIFACTS", value_name = "FOLDER")]
    pub artifacts: Option<PathBuf>,
    /// Whether `snapshots/` is only read, as it is under CI.
    #[arg(skip)]
    pub read_only: bool,
    /// When a sweep's time budget ends.
    #[arg(skip)]
    pub deadline: Option<Instant>,
}

type Flags = Vec<String>;

fn flags(text: &str) -> Result<Flags, &'static str> {
    shlex::split(text).ok_or("a quote is not closed")
}

/// One way to compile a case.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Build {
    pub compiler: Compiler,
    /// Beside the case's own.
    pub options: Vec<String>,
}

/// Such as `NVRTC 12 -fmad=false`, and nothing for the default.
impl fmt::Display for Build {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let compiler = (self.compiler != Compiler::Auto).then(|| format!("NVRTC {}", self.compiler));
        f.write_str(&join(compiler.iter().chain(&self.options), " "))
    }
}

/// Short enough to type, and exact in every JSON reader.
pub static FRESH_SEED: LazyLock<u64> = LazyLock::new(|| RandomState::new().hash_one(()) >> 32);

fn pin(text: &str) -> Result<(String, Value), String> {
    let (name, value) = text.split_once('=').ok_or("expected VAR=VALUE")?;
    Ok((name.trim().to_owned(), constant(value.trim())?))
}

impl Settings {
    /// Whether anything may be written under `snapshots/`.
    pub fn may_write(&self) -> bool {
        self.snapshots != SnapshotMode::Off && !self.read_only && !files::flag("CI")
    }

    /// Whether the user left the seed to chance.
    pub fn has_fresh_seed(&self) -> bool {
        self.seed == *FRESH_SEED
    }

    pub fn is_past_deadline(&self) -> bool {
        self.deadline.is_some_and(|deadline| Instant::now() >= deadline)
    }

    /// Every compiler with every set of flags.
    pub fn builds(&self) -> Vec<Build> {
        let compilers = if self.compilers.is_empty() { &[Compiler::Auto][..] } else { &self.compilers };
        let sets = if self.option_sets.is_empty() { &[Vec::new()][..] } else { &self.option_sets };
        let mut builds = Vec::new();
        for (compiler, set) in compilers.iter().flat_map(|compiler| sets.iter().map(move |set| (compiler, set))) {
            let build = Build { compiler: compiler.clone(), options: [&self.options[..], set].concat() };
            if !builds.contains(&build) {
                builds.push(build);
            }
        }
        builds
    }

    /// The first compiler. A job's settings have only one.
    pub fn compiler(&self) -> Compiler {
        self.compilers.first().cloned().unwrap_or_default()
    }

    /// The settings of one job. A later round has a seed of its own, which `--seed` repeats as a first round.
    pub fn narrowed(&self, build: &Build, round: usize) -> Settings {
        Settings {
            compilers: vec![build.compiler.clone()],
            options: build.options.clone(),
            option_sets: Vec::new(),
            seed: if round == 0 { self.seed } else { mix(self.seed, round as u64) >> 32 },
            ..self.clone()
        }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, ValueEnum, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Profile {
    /// A few seconds a case
    #[default]
    Ci,
    /// Twenty times the examples
    Nightly,
    /// Five times the examples; a case without snapshots fails
    Release,
}

impl Profile {
    /// Multiplies every count and budget of `ci`.
    pub fn effort(self) -> usize {
        match self {
            Profile::Ci => 1,
            Profile::Release => 5,
            Profile::Nightly => 20,
        }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, ValueEnum)]
pub enum Switch {
    #[default]
    On,
    Off,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, ValueEnum)]
pub enum SnapshotMode {
    /// Compare, and leave what differs for review
    #[default]
    Check,
    /// Store what differs, if every other check passes
    Accept,
    /// Read and write nothing there
    Off,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, ValueEnum)]
pub enum SanitizerMode {
    /// Where it works
    #[default]
    Auto,
    /// Never
    Off,
    /// Fail where it does not work
    Require,
    /// Like require, and every example runs under memcheck in place of natively
    Always,
}

impl SanitizerMode {
    pub fn is_required(self) -> bool {
        matches!(self, SanitizerMode::Require | SanitizerMode::Always)
    }
}
