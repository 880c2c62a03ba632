//! A run that may be split, repeated for a time, killed and resumed; and the merging of its pieces.

mod journal;
mod merge;
mod rounds;

use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use clap::Args;
use indexmap::{IndexMap, IndexSet};

use journal::Journal;
pub use merge::merge;
use rounds::Totals;

use crate::base::text::{count, join};
use crate::case::Launcher;
use crate::compile::{Builder, Compiler, hash};
use crate::engine::{CaseResult, Job, Schedule, Settings, Switch};
use crate::ledger::Status;
use crate::report::{Part, Plan, Report, Shard};

#[derive(Args, Clone, Debug)]
pub struct Options {
    /// Do the Ith of N parts of the work, from 1; give every shard the same --seed
    #[arg(long, value_name = "I/N")]
    shard: Option<Shard>,
    /// Repeat the cases with further seeds for this long, such as 45m or 6h
    #[arg(long, value_name = "TIME", value_parser = humantime::parse_duration)]
    budget: Option<Duration>,
    /// Keep what a killed run with the same --json had finished
    #[arg(long, requires = "json")]
    resume: bool,
}

pub struct Sweep {
    jobs: Vec<Job>,
    settings: Settings,
    shard: Shard,
    /// The report before any result.
    head: Report,
    /// What an earlier run finished.
    kept: Vec<CaseResult>,
    journal: Option<Journal>,
}

impl Sweep {
    /// Results are saved as they come beside `json`, if that is given.
    pub fn open(jobs: Vec<Job>, mut settings: Settings, options: &Options, json: Option<&Path>) -> Result<Sweep> {
        let shard = options.shard.unwrap_or(Shard::WHOLE);
        let mut head = Report { plan: plan(&jobs, &settings, shard), ..Report::new(&settings, Vec::new()) };
        let mut journal = json.map(Journal::beside).transpose()?.flatten();
        ensure!(journal.is_some() || !options.resume, "--resume needs --json to name an ordinary file");
        let (mut kept, mut spent) = (Vec::new(), Duration::ZERO);
        if let Some(journal) = &mut journal {
            if options.resume
                && let Some(earlier) = journal.earlier()?
            {
                if settings.has_fresh_seed() {
                    (settings.seed, head.seed) = (earlier.head.seed, earlier.head.seed);
                }
                earlier.check_resumable(&head)?;
                (kept, spent) = (earlier.results, earlier.spent);
                // The cause of an error, such as a node going down, may have passed.
                kept.retain(|result| result.status != Status::Error);
            }
            journal.start(&head, &kept, spent)?;
        }
        if let Some(budget) = options.budget {
            settings.deadline = Instant::now().checked_add(budget.saturating_sub(spent));
            ensure!(settings.deadline.is_some(), "--budget is too long");
        }
        Ok(Sweep { jobs, settings, shard, head, kept, journal })
    }

    pub fn settings(&self) -> &Settings {
        &self.settings
    }

    /// What the user should know at the start.
    pub fn notes(&self) -> Vec<String> {
        let mut notes = Vec::new();
        if self.shard != Shard::WHOLE {
            notes.push(format!("shard {}: {} of {}", self.shard, self.owed(), count(self.jobs.len(), "job")));
            if self.settings.has_fresh_seed() {
                notes.push("note: shards merge only if all are given the same --seed".into());
            }
        }
        if !self.kept.is_empty() {
            notes.push(format!("resuming with {} kept", count(self.kept.len(), "result")));
        }
        notes
    }

    /// How many jobs have their first round here.
    pub fn owed(&self) -> usize {
        (0..self.jobs.len()).filter(|job| self.shard.first_round(*job) == 0).count()
    }

    /// What an earlier run finished.
    pub fn kept(&self) -> &[CaseResult] {
        &self.kept
    }

    pub fn run(&self, run_job: impl Fn(&Job) -> CaseResult + Sync) -> Result<Report> {
        let mut schedule =
            Schedule::of_shard(&self.jobs, &self.settings, self.shard.count, |job| self.shard.first_round(job));
        let key = |result: &CaseResult| (result.case.clone(), result.target());
        let positions: IndexMap<_, usize> = self.jobs.iter().map(|job| key(&job.blank_result())).zip(0..).collect();
        for result in &self.kept {
            positions.get(&key(result)).inspect(|position| schedule.finished(**position, result));
        }
        let mut totals = Totals::from_iter(self.kept.iter().cloned());
        let work = |job: &Job| {
            let result = run_job(job);
            self.journal.iter().try_for_each(|journal| journal.add(&result)).map(|()| (result, ()))
        };
        schedule.run(work, |_, result, ()| totals.add(result))?;
        let results = totals.in_order(&self.head.plan);
        let mut report = Report { results, ..self.head.clone() };
        report.read_sources();
        Ok(report)
    }

    /// Call it once the report is safely written.
    pub fn close(self) -> Result<()> {
        self.journal.map_or(Ok(()), Journal::remove)
    }
}

fn plan(jobs: &[Job], settings: &Settings, shard: Shard) -> Plan {
    let cases: IndexMap<&String, &Job> = jobs.iter().map(|job| (&job.found.name, job)).collect();
    let targets: IndexSet<String> = jobs.iter().map(|job| job.blank_result().target()).collect();
    let builder = Builder::new(Compiler::Auto, settings.options.clone());
    let flags = [
        ("examples", join(settings.examples, "")),
        ("set", join(settings.pins.iter().map(|(name, value)| format!("{name}={value}")), " ")),
        ("virtual-pass", if settings.virtual_pass == Switch::Off { "off" } else { "" }.into()),
        ("snapshots", format!("{:?}", settings.snapshots).to_lowercase()),
    ];
    let sanitizer = format!("{:?}", settings.sanitizer).to_lowercase();
    Plan {
        flags: flags
            .into_iter()
            .filter(|(_, value)| !value.is_empty())
            .map(|(flag, value)| (flag.into(), value))
            .collect(),
        cases: cases.iter().map(|(name, job)| ((*name).clone(), content_hash(job, &builder))).collect(),
        requested: cases.values().filter(|job| job.found.requested).map(|job| job.found.name.clone()).collect(),
        parts: vec![Part { targets: targets.into_iter().collect(), sanitizer, shard }],
    }
}

/// The same for the same case and kernels, in whatever folder they are checked out.
fn content_hash(job: &Job, builder: &Builder) -> String {
    let of_file = |path: &Path| hash(&std::fs::read(path).unwrap_or_default());
    let mut hashes = vec![of_file(&job.found.path)];
    if let Ok(case) = &*job.case {
        hashes.extend(case.source.iter().map(|source| builder.fingerprint(source)));
        for launcher in case.launchers() {
            if let Launcher::Python { file, .. } = launcher {
                hashes.push(of_file(file));
            }
        }
    }
    hash(hashes.concat().as_bytes())
}
