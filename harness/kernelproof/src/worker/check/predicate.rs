//! Runs a case's `check`: the user's own judgement of the outputs, for an operation that has many right answers.

use crate::base::finding::{Finding, Kind};
use crate::base::text::join;
use crate::case::Launcher;
use crate::example::Example;
use crate::worker::device::{Purpose, StagedTensors, Written};
use crate::worker::launch::{self, Host, Returned, Window};
use crate::worker::protocol::Stop;
use crate::worker::run::TaskSetup;

/// The mismatch, if the check rejects the outputs. They must all be on the host.
pub fn judge(
    setup: TaskSetup,
    example: &Example,
    check: &Launcher,
    outputs: &[Written],
) -> Result<Option<Finding>, Stop> {
    let rejection = |why: &str| Finding::from_text(Kind::Mismatch, &format!("the check rejects the outputs: {why}"));
    if check.is_on_host() {
        let whole = Window::whole(example);
        let mut host = Host { results: outputs, ..Host::new(example, &whole, None) };
        return Ok(launch::check(check, &mut host, setup.registry)?.map(|why| rejection(&why)));
    }
    let mut staged = StagedTensors::new(setup.machine, example, Purpose::Check(outputs))?;
    setup.prepare(example, check, None)?;
    let launched = launch::start(check, &example.check, &staged, setup.program, setup.registry);
    let settled = staged.settle(check, launched.as_ref().map_or("it", |launched| &launched.what));
    let failure = match (settled.stop, settled.findings.into_iter().next(), launched?.returned) {
        (Some(Stop::OutOfTime { .. }), ..) => return Err(Stop::ReferenceOutOfTime),
        (Some(stop), ..) => return Err(stop),
        (_, Some(finding), _) | (_, _, Returned::Failed(finding)) => finding,
        (_, _, Returned::Refused(why)) => return Ok(Some(rejection(&why))),
        _ if settled.partial => return Err(Stop::ReferenceOutOfTime),
        _ => return Ok(None),
    };
    // A check may well index by a wrong output, and fault. Only one that cannot start is a mistake in the case.
    match failure.kind {
        Kind::Launch | Kind::NoImage => {
            let place = join(example.check.first().map(|step| &step.place), "");
            Err(Stop::Error(format!("{place}: the check failed to run: {}", failure.message)))
        }
        _ => Ok(Some(Finding { site: failure.site, ..rejection(&failure.message) })),
    }
}
