//! Results as they come and, on a terminal, a line under them that says what is still running. The log goes
//! above that line.

use std::io::{self, Write};
use std::sync::mpsc::{RecvTimeoutError, channel};
use std::sync::{LazyLock, Mutex, PoisonError};
use std::thread;
use std::time::Duration;

use indicatif::{MultiProgress, ProgressBar, ProgressFinish, ProgressStyle};
use tracing::Level;

use super::say;
use crate::base::text::join;
use crate::engine::{CaseResult, Job};
use crate::ledger::Status;
use crate::report::text;

/// Where there is no terminal, a job says this often that it is still running.
const HEARTBEAT: Duration = Duration::from_secs(30);

static TERMINAL: LazyLock<MultiProgress> = LazyLock::new(MultiProgress::new);

/// Sends the log to standard error. Warnings are news that should not wait for a case to end, and always show.
pub fn start_log(verbosity: u8) {
    let level = [Level::WARN, Level::INFO, Level::DEBUG][usize::from(verbosity.min(2))];
    let log = tracing_subscriber::fmt().with_max_level(level).without_time().with_level(false).with_target(false);
    // A program with a `Suite` of its own may have installed another subscriber.
    let _ = log.with_writer(|| Log).try_init();
}

/// Takes one whole event at a time.
struct Log;

impl Write for Log {
    fn write(&mut self, event: &[u8]) -> io::Result<usize> {
        let line = text::inert(&String::from_utf8_lossy(event));
        TERMINAL.suspend(|| io::stderr().write_all(line.as_bytes())).map(|()| event.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// The line is on standard error, and only if that is a terminal. It goes when this is dropped.
pub struct Progress {
    bar: ProgressBar,
    running: Mutex<Vec<String>>,
}

impl Progress {
    pub fn new(jobs: usize) -> Progress {
        let style = ProgressStyle::with_template("{spinner} {pos}/{len} done in {elapsed}, running {wide_msg}");
        let bar = TERMINAL.add(ProgressBar::new(jobs as u64).with_style(style.expect("a valid template")));
        bar.enable_steady_tick(Duration::from_millis(200));
        Progress { bar: bar.with_finish(ProgressFinish::AndClear), running: Mutex::default() }
    }

    /// Names the job while `work` runs.
    pub fn track<T>(&self, job: &Job, work: impl FnOnce() -> T) -> T {
        let label = format!("{} on {}", job.found.name.escape_debug(), job.blank_result().target());
        let update = |change: &dyn Fn(&mut Vec<String>)| {
            let mut running = self.running.lock().unwrap_or_else(PoisonError::into_inner);
            change(&mut running);
            self.bar.set_message(join(running.iter(), ", "));
        };
        update(&|running| running.push(label.clone()));
        let value = thread::scope(|scope| {
            let ((_running, ended), label) = (channel::<()>(), &label);
            scope.spawn(move || {
                let mut elapsed = Duration::ZERO;
                while TERMINAL.is_hidden() && ended.recv_timeout(HEARTBEAT) == Err(RecvTimeoutError::Timeout) {
                    elapsed += HEARTBEAT;
                    tracing::warn!("{label}: still running after {}", humantime::format_duration(elapsed));
                }
            });
            work()
        });
        update(&|running| running.retain(|other| *other != label));
        value
    }

    /// Of a budget's later rounds, only those that do not pass are news.
    pub fn show(&self, result: CaseResult) -> CaseResult {
        self.bar.inc((result.round == 0).into());
        if result.round == 0 || result.status != Status::Passed {
            self.bar.suspend(|| say(text::result(&result)));
        }
        result
    }
}
