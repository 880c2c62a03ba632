//! Saves results as they come, in `REPORT.json.partial`, so that a killed run can be resumed.
//! The first line holds the report with no results, and each later line holds one result.

use std::fs::{self, File};
use std::io::{ErrorKind, Write};
use std::path::{Path, PathBuf};
use std::sync::{Mutex, PoisonError};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use serde::{Deserialize, Serialize};

use super::merge::difference;
use crate::base::destination::Destination;
use crate::base::files::{self, shown};
use crate::compile::hash;
use crate::engine::CaseResult;
use crate::report::{MAX_REPORT_SIZE, Report};

/// The first line. The report's `format` is the journal's too.
#[derive(Serialize)]
struct Head<'r> {
    #[serde(flatten)]
    report: &'r Report,
    /// A hash of the executable, since the Rust launchers are compiled into it.
    program: String,
}

#[derive(Serialize, Deserialize)]
struct Entry<R> {
    /// How much of the budget was spent, over all attempts, when this result came.
    spent: Duration,
    result: R,
}

pub struct Journal {
    path: PathBuf,
    /// The open file, the budget that earlier attempts spent, and when this attempt began.
    writing: Option<(Mutex<File>, Duration, Instant)>,
}

/// The contents of the journal that a killed run left behind.
pub struct Unfinished {
    path: PathBuf,
    pub head: Report,
    program: String,
    pub results: Vec<CaseResult>,
    pub spent: Duration,
}

impl Journal {
    /// Returns `None` if the report does not go to an ordinary file.
    pub fn beside(json: &Path) -> Result<Option<Journal>> {
        Ok(Destination::of(json)?.journal()?.map(|path| Journal { path, writing: None }))
    }

    pub fn earlier(&self) -> Result<Option<Unfinished>> {
        #[derive(Deserialize)]
        struct Program {
            program: String,
        }
        if !self.path.exists() {
            return Ok(None);
        }
        let read = || -> Result<Unfinished> {
            ensure!(fs::metadata(&self.path)?.len() <= MAX_REPORT_SIZE, "larger than a report may be");
            let bytes = fs::read(&self.path)?;
            // A kill can cut the last line short, even within a character.
            let whole = bytes.iter().rposition(|byte| *byte == b'\n').unwrap_or(0);
            let mut lines = str::from_utf8(&bytes[..whole])?.lines();
            let first = lines.next().unwrap_or_default();
            let (head, Program { program }) = (Report::parse(first)?, serde_json::from_str(first)?);
            let entry =
                |(line, number)| serde_json::from_str(line).with_context(|| format!("line {number} is damaged"));
            let entries: Vec<Entry<CaseResult>> = lines.zip(2..).map(entry).collect::<Result<_>>()?;
            let spent = entries.iter().map(|entry| entry.spent).max().unwrap_or_default();
            let results = entries.into_iter().map(|entry| entry.result).collect();
            Ok(Unfinished { path: self.path.clone(), head, program, results, spent })
        };
        read().map(Some).with_context(|| shown(&self.path))
    }

    /// Replaces any earlier journal in one step, so that a kill at this moment loses nothing either.
    pub fn start(&mut self, report: &Report, kept: &[CaseResult], spent: Duration) -> Result<()> {
        let start = files::first_bytes(&self.path)?;
        ensure!(
            start.is_empty() || start.starts_with(b"{\"format\":"),
            "--json would overwrite {} with its unfinished results; name another file, or remove that one",
            shown(&self.path)
        );
        let mut text = line(&Head { report, program: executable_hash()? })?;
        for result in kept {
            text += &line(&Entry { spent, result })?;
        }
        files::replace(&self.path, text)?;
        let file = File::options().append(true).open(&self.path).with_context(|| self.cannot_write())?;
        self.writing = Some((Mutex::new(file), spent, Instant::now()));
        Ok(())
    }

    /// The result is on the disk when this returns.
    pub fn add(&self, result: &CaseResult) -> Result<()> {
        let (file, spent, since) = self.writing.as_ref().context("the journal has not been started")?;
        let line = line(&Entry { spent: spent.saturating_add(since.elapsed()), result })?;
        let mut file = file.lock().unwrap_or_else(PoisonError::into_inner);
        file.write_all(line.as_bytes()).and_then(|()| file.sync_data()).with_context(|| self.cannot_write())
    }

    pub fn remove(self) -> Result<()> {
        match fs::remove_file(&self.path) {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
            removed => removed.with_context(|| format!("cannot remove {}", shown(&self.path))),
        }
    }

    fn cannot_write(&self) -> String {
        format!("cannot write {}", shown(&self.path))
    }
}

impl Unfinished {
    /// Refuses to resume unless the cases, flags, devices and executable are all unchanged.
    pub fn check_resumable(&self, now: &Report) -> Result<()> {
        let why = match difference(now, &self.head) {
            Some(why) => why,
            None if now.plan.parts != self.head.plan.parts => {
                "its shard, devices, compilers or sanitizer differ".into()
            }
            None if executable_hash()? != self.program => "another build of this program wrote it".into(),
            None => return Ok(()),
        };
        bail!("cannot resume from {}: {why}; leave out --resume to start again", shown(&self.path))
    }
}

fn line(value: &impl Serialize) -> Result<String> {
    Ok(serde_json::to_string(value)? + "\n")
}

fn executable_hash() -> Result<String> {
    Ok(hash(&fs::read("/proc/self/exe").context("cannot read this program's own file")?))
}
