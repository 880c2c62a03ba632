//! Two revisions of a case on one device: runs them on the same example, to compare them or to time them.

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Result, bail};

use super::case_run::{CaseRun, Verdict};
use super::failure::{Attempt, Budget, shrink};
use super::{Reported, reported};
use crate::base::finding::{Finding, Kind};
use crate::base::flags::PRE_INCLUDE;
use crate::case::{Case, Launcher};
use crate::example::{Example, Step};
use crate::executor::{PRIMARY, Request};
use crate::expr::Invalid;
use crate::generate::cost;
use crate::worker::protocol::{Baseline, Compared, Outcome, Stop, TaskOptions};

/// The microseconds that the timing of one benchmark may take.
const TIMING_LIMIT: u64 = 600_000_000;

pub struct Revisions<'c> {
    pub old: CaseRun<'c>,
    /// Whatever is wrong with the new kernel by itself, a hang included, is judged here as in any run.
    pub new: CaseRun<'c>,
    /// Spent so far, where the executor counts them.
    pub instructions: u64,
    /// By image.
    code: HashMap<PathBuf, Arc<str>>,
}

/// What the two revisions made of one example.
pub enum Agreement {
    /// The code and the launches are the same, so nothing was run.
    Identical,
    Same,
    /// The outputs are within the tolerance, but not bit for bit the same.
    Close,
    Differ(Vec<Finding>),
    /// The findings are among the bugs of [`Revisions::new`].
    NewFails,
    OldFails(String),
    /// The two cases do not take the same example.
    Unlike(String),
    NotCompared(String),
}

impl<'c> Revisions<'c> {
    pub fn new(old: CaseRun<'c>, new: CaseRun<'c>) -> Revisions<'c> {
        Revisions { old, new, instructions: 0, code: HashMap::new() }
    }

    /// The example in the old case.
    pub fn in_old_case(&self, example: &Example) -> Result<Example<'c>, Invalid> {
        Example::with_vars(self.new.case, self.new.info, &example.recipe, example.vars.clone())?
            .pair_with(self.old.case)
    }

    /// The old PTX and the new, less what comments and paths change. A hash stands for an image with no PTX.
    pub fn code(&mut self, old: &Example, new: &Example) -> Result<[Arc<str>; 2]> {
        Ok([self.old.backend.program(old)?, self.new.backend.program(new)?].map(|program| {
            let program = program.unwrap_or_default();
            let read = || match program.ptx.as_ref().and_then(|path| std::fs::read_to_string(path).ok()) {
                Some(ptx) => without_line_info(&ptx).into(),
                None => program.hash.as_str().into(),
            };
            self.code.entry(program.image.clone()).or_insert_with(read).clone()
        }))
    }

    fn run_both(&mut self, old: &Example, new: &Example, timed: bool) -> Result<Outcome> {
        let baseline = Some((Baseline { case: self.old.case.origin.clone(), timed }, self.old.backend.program(old)?));
        let limit = if timed { Some(TIMING_LIMIT) } else { self.new.raised_limit };
        let outcome =
            self.new.execute(PRIMARY, &Request { baseline, limit, ..Request::new(new, TaskOptions::default()) })?;
        self.instructions += outcome.instructions + cost(new).min(1 << 24) / 8;
        Ok(outcome)
    }

    pub fn compare(&mut self, example: &Example) -> Result<Agreement> {
        let old = match self.in_old_case(example) {
            Ok(old) => old,
            Err(why) => return Ok(Agreement::Unlike(why.to_string())),
        };
        let [was, is] = self.code(&old, example)?;
        if was == is && launches(&old).is_some_and(|old| Some(old) == launches(example)) {
            return Ok(Agreement::Identical);
        }
        let mut outcome = self.run_both(&old, example, false)?;
        let differences = Vec::from_iter(outcome.findings.extract_if(.., |finding| finding.kind == Kind::Mismatch));
        let trial = self.new.trial(example, TaskOptions::default());
        // Only the new case's own checks can tell whether its launcher has handled a call that the driver refused.
        let is_refusal = |finding: &mut Finding| {
            matches!(finding.kind, Kind::Launch | Kind::NoImage)
                && outcome.compared.is_some()
                && !outcome.has_undefined_call
        };
        if outcome.findings.extract_if(.., is_refusal).count() > 0 && matches!(self.new.run(trial)?.0, Verdict::Failed)
        {
            return Ok(Agreement::NewFails);
        }
        let is_new_kernels = !outcome.findings.is_empty() || matches!(outcome.stop, Some(Stop::OutOfTime { .. }));
        if is_new_kernels && matches!(self.new.judge(trial, &outcome)?, Verdict::Failed) {
            return Ok(Agreement::NewFails);
        }
        let old_fault = match &outcome.stop {
            Some(Stop::ReferenceFailed(fault)) => Some(fault.clone()),
            Some(Stop::Lost(_)) => self.old_fault(&old)?,
            _ if !differences.is_empty() => self.old_fault(&old)?,
            _ => None,
        };
        Ok(match (old_fault, outcome.stop, outcome.compared) {
            // Where the old kernel is at fault, the new one is held to its own checks alone.
            (Some(fault), ..) => {
                let (verdict, alone) = self.new.run(trial)?;
                self.instructions += alone.instructions;
                if matches!(verdict, Verdict::Failed) { Agreement::NewFails } else { Agreement::OldFails(fault) }
            }
            _ if !differences.is_empty() => Agreement::Differ(differences),
            (_, Some(stop @ (Stop::Lost(_) | Stop::Error(_))), _) => bail!(stop),
            (_, Some(Stop::ReferenceOutOfTime | Stop::ReferenceNeverEnded), _) => {
                Agreement::NotCompared("the old kernel takes too long".into())
            }
            (_, Some(stop), _) => Agreement::NotCompared(stop.to_string()),
            (_, _, Some(Compared::Same)) => Agreement::Same,
            (_, _, Some(_)) => Agreement::Close,
            _ if is_new_kernels => Agreement::NotCompared("a waived finding cuts it short".into()),
            _ => Agreement::NotCompared("the virtual GPU runs huge examples only in part".into()),
        })
    }

    /// What the old case's own checks find. A model of the device sees races that the device hides.
    fn old_fault(&mut self, old: &Example) -> Result<Option<String>> {
        let model = self.old.backend.model().filter(|_| cost(old) <= 1 << 22);
        for id in [PRIMARY].into_iter().chain(model) {
            let outcome = self.old.execute(id, &Request::new(old, TaskOptions::default()))?;
            self.instructions += outcome.instructions;
            let counts = |finding: &&Finding| {
                !self.old.case.waives(finding) && (id == PRIMARY || !finding.kind.prevents_launch())
            };
            if let Some(finding) = outcome.findings.iter().find(counts) {
                return Ok(Some(format!("{}: {}", finding.kind, finding.message)));
            }
        }
        Ok(None)
    }

    /// The differences of the smallest example on which the revisions still differ.
    pub fn shrink_difference(&mut self, example: Example<'c>, differences: Vec<Finding>) -> Result<Vec<Reported>> {
        let from = example.recipe.vars.clone();
        let shrunk = shrink(example, Budget::usual(self.new.abilities(PRIMARY)), |candidate| {
            let (before, Ok(old)) = (self.instructions, self.in_old_case(candidate)) else {
                return Ok(Attempt { evidence: None, instructions: 0 });
            };
            let mut findings = self.run_both(&old, candidate, false).unwrap_or_default().findings;
            findings.retain(|finding| finding.kind == Kind::Mismatch);
            let differs = !findings.is_empty() && self.old_fault(&old)?.is_none();
            Ok(Attempt { evidence: differs.then_some(findings), instructions: self.instructions - before })
        })?;
        let report = |finding| Reported {
            inputs: shrunk.example.notable(false),
            steps: shrunk.steps,
            shrunk_from: (shrunk.steps > 0).then(|| from.clone()),
            ..reported(&self.new, finding, PRIMARY, &shrunk.example.recipe)
        };
        Ok(shrunk.evidence.clone().unwrap_or(differences).into_iter().take(3).map(report).collect())
    }

    /// The old revision's seconds and the new one's, round by round.
    pub fn time(&mut self, example: &Example) -> Result<Vec<[f64; 2]>> {
        match self.run_both(&self.in_old_case(example)?, example, true)? {
            Outcome { compared: Some(Compared::Timed(rounds)), .. } => Ok(rounds),
            Outcome { stop: Some(stop), .. } => bail!(stop),
            Outcome { findings, .. } => bail!(findings.first().map(|f| f.message.clone()).unwrap_or_default()),
        }
    }
}

/// All that decides an example's results beside its kernels' code. `None` if host code that is not ours has a say.
fn launches(example: &Example) -> Option<String> {
    let Case { launch, source, .. } = example.case;
    let calls = match launch {
        // Host code makes a struct with named fields, and gives it default values that no PTX shows.
        Launcher::Inline(_) if !launch.names_fields() => {
            let without_place = |step: &Step| Step { place: "".into(), ..step.clone() };
            format!("{:?}", Vec::from_iter(example.launch.iter().map(without_place)))
        }
        Launcher::Rust { name, .. } => format!("{name} {:?}", example.vars),
        _ => return None,
    };
    let tensors = Vec::from_iter(example.tensors.iter().map(|tensor| (&tensor.name, tensor.dtype, &tensor.shape)));
    // Some flags act only when PTX is assembled. Headers have done their work by then.
    let options = source.iter().flat_map(|source| &source.options).filter(|option| !option.starts_with(PRE_INCLUDE));
    Some(format!("{calls} {tensors:?} {:?}", Vec::from_iter(options)))
}

fn without_line_info(ptx: &str) -> String {
    let mut in_debug_section = false;
    let is_code = |line: &&str| {
        let is_debug = in_debug_section || line.starts_with(".section");
        in_debug_section = is_debug && !line.ends_with('}');
        let word = line.split_whitespace().next().unwrap_or("//");
        !is_debug && !word.starts_with("//") && word != ".loc" && word != ".file"
    };
    ptx.lines().map(str::trim).filter(is_code).collect::<Vec<_>>().join("\n")
}
