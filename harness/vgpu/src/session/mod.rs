//! A process's connection to the `kernelproof exec` that it runs under. In any other process, all of this does nothing.

pub(crate) mod caller;
pub(crate) mod progress;
pub mod protocol;

use std::{
    env,
    io::{self, BufRead, BufReader},
    os::unix::net::UnixStream,
    process,
    sync::{
        Arc, LazyLock, Mutex, MutexGuard, PoisonError,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
};

use kernelproof_machine::Finding;
use rustix::net::SendFlags;
use serde::de::DeserializeOwned;

use self::protocol::{Assembled, Launches, Message, Report, SOCKET_VARIABLE, Setup};
use crate::assembly::{AssemblyError, set_assembler};

struct Connection {
    socket: BufReader<UnixStream>,
    /// What the command was last told.
    launches: Launches,
    refusals: Vec<(Finding, Report)>,
}

static CONNECTION: Mutex<Option<Connection>> = Mutex::new(None);
static IS_ACTIVE: AtomicBool = AtomicBool::new(false);

fn lock() -> MutexGuard<'static, Option<Connection>> {
    CONNECTION.lock().unwrap_or_else(PoisonError::into_inner)
}

pub(crate) fn is_active() -> bool {
    IS_ACTIVE.load(Relaxed)
}

pub(crate) fn connect() -> Option<Setup> {
    *lock() = Some(Connection::open()?);
    IS_ACTIVE.store(true, Relaxed);
    set_assembler(Some(Arc::new(|ptx, arch| match ask(&Message::Assemble { ptx: ptx.into(), arch: arch.0 }) {
        Some(Assembled::Cubin(cubin)) => Ok(Some(cubin)),
        Some(Assembled::Skipped) | None => Ok(None),
        Some(Assembled::Refused(why)) => Err(AssemblyError::Refused(why)),
        Some(Assembled::Failed(why)) => Err(AssemblyError::Failed(why)),
    })));
    ask(&Message::Hello { pid: process::id() })
}

/// Closes a forked child's copy of its parent's connection.
pub(crate) fn disconnect() {
    IS_ACTIVE.store(false, Relaxed);
    if let Ok(mut connection) = CONNECTION.try_lock() {
        *connection = None;
    }
}

/// A process that went on with nobody to hear of its findings would seem to pass.
fn lost(error: io::Error) -> ! {
    eprintln!("kernelproof: this process cannot reach the `kernelproof exec` that started it: {error}");
    // SAFETY: it takes no pointers. Handlers at exit would call the driver, whose lock may be held.
    unsafe { libc::_exit(2) }
}

impl Connection {
    fn open() -> Option<Connection> {
        let socket = UnixStream::connect(env::var_os(SOCKET_VARIABLE)?).unwrap_or_else(|error| lost(error));
        Some(Connection { socket: BufReader::new(socket), launches: Launches::default(), refusals: Vec::new() })
    }

    fn tell(&mut self, message: &Message) {
        let mut line = serde_json::to_vec(message).unwrap_or_else(|error| lost(error.into()));
        line.push(b'\n');
        let mut rest = &line[..];
        while !rest.is_empty() {
            // The program's own handling of SIGPIPE must not decide what a lost connection does.
            let sent =
                rustix::io::retry_on_intr(|| rustix::net::send(self.socket.get_ref(), rest, SendFlags::NOSIGNAL));
            rest = &rest[sent.unwrap_or_else(|error| lost(error.into()))..];
        }
    }
}

/// Sends a message that has no answer.
pub(crate) fn tell(message: &Message) {
    if let Some(connection) = lock().as_mut() {
        connection.tell(message);
    }
}

pub(crate) fn ask<Answer: DeserializeOwned>(message: &Message) -> Option<Answer> {
    let (mut connection, mut line) = (lock(), String::new());
    let connection = connection.as_mut()?;
    connection.tell(message);
    let answer = connection.socket.read_line(&mut line).and_then(|_| Ok(serde_json::from_str(&line)?));
    Some(answer.unwrap_or_else(|error| lost(error)))
}

pub(crate) fn count(launches: Launches) {
    if let Some(connection) = lock().as_mut().filter(|connection| connection.launches != launches) {
        connection.launches = launches;
        connection.tell(&Message::Launches(launches));
    }
}

/// Sends a count over a connection that serves nothing else, for a process that judges its launches itself.
pub(crate) fn count_without_driver(checked: u64) {
    static COUNTER: LazyLock<Option<Mutex<Connection>>> = LazyLock::new(|| {
        let mut connection = Connection::open()?;
        connection.tell(&Message::Hello { pid: process::id() });
        Some(Mutex::new(connection))
    });
    if let Some(connection) = &*COUNTER {
        let launches = Message::Launches(Launches { checked, pending: 0 });
        connection.lock().unwrap_or_else(PoisonError::into_inner).tell(&launches);
    }
}

/// Tells the command which refused calls are unhandled now. A new one is laid to this thread's caller.
pub(crate) fn update_refusals(unhandled: Vec<Finding>) {
    let Some(known) = lock().as_ref().map(|connection| connection.refusals.clone()) else { return };
    if known.iter().map(|(finding, _)| finding).eq(&unhandled) {
        return;
    }
    let with_report = |finding: Finding| match known.iter().find(|(earlier, _)| *earlier == finding) {
        Some(earlier) => earlier.clone(),
        None => (finding.clone(), caller::report(finding, None)),
    };
    let refusals = Vec::from_iter(unhandled.into_iter().map(with_report));
    if let Some(connection) = lock().as_mut() {
        connection.tell(&Message::Refused(refusals.iter().map(|(_, report)| report.clone()).collect()));
        connection.refusals = refusals;
    }
}
