//! The driver's life under `kernelproof exec`: it starts at a program's first call, and tells the command what it finds.

use std::{
    cell::Cell,
    ffi::{CString, c_char, c_int},
    sync::{
        Once,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
};

use kernelproof_machine::{Arch, Finding, FindingKind, Settings};

use super::{
    entry::{In, Out, Unlocked, exports},
    runtime,
    schedule::Effort,
    state::{DRIVER, Driver},
    status::{Outcome, Status},
};
use crate::{
    clock::Work,
    config::Config,
    forward::Target,
    session::{self, caller, protocol::Message},
};

/// Later than any toolkit's, since a program under `exec` is not being tested for the driver that it needs.
const DRIVER_VERSION: i32 = 13090;

/// CUDA cannot be used in the child of a process that had started it, here as on hardware.
static IS_FORKED: AtomicBool = AtomicBool::new(false);
/// From the handler at exit on, nothing is left queued, since nothing may come to run it.
static IS_EXITING: AtomicBool = AtomicBool::new(false);

thread_local! {
    static IS_LIBRARY_WORK: Cell<bool> = const { Cell::new(false) };
    static LAST_ANSWER: Cell<CString> = Cell::default();
}

pub(super) fn is_forked() -> bool {
    IS_FORKED.load(Relaxed)
}

pub(super) fn is_exiting() -> bool {
    IS_EXITING.load(Relaxed)
}

/// Whether this thread's launches are a library's own, and so are not counted as the user's.
pub(super) fn is_library_work() -> bool {
    IS_LIBRARY_WORK.get()
}

/// The driver that the command asks for, if this process runs under one.
#[cold]
pub(super) fn connect() -> Option<Driver> {
    let setup = session::connect()?;
    let devices = setup.devices.into_iter().map(Arch).collect();
    let config = Config { devices, driver_version: DRIVER_VERSION, ..Config::default() };
    let mut driver = Driver::new(config, std::env::var("CUDA_VISIBLE_DEVICES").ok().as_deref()).ok()?;
    driver.machine.configure(Settings { seed: setup.seed, max_instructions: u64::MAX, ..Settings::default() });
    static HANDLERS: Once = Once::new();
    // SAFETY: both handlers are plain functions of a library that is never unloaded.
    HANDLERS.call_once(|| unsafe {
        libc::atexit(at_exit);
        libc::pthread_atfork(None, None, Some(in_child));
    });
    Some(driver)
}

/// A kernel that nothing waited for is checked too. Host functions are left out, since their data may be gone.
extern "C" fn at_exit() {
    if session::is_active() {
        IS_EXITING.store(true, Relaxed);
        let _ = Unlocked.run_all(Effort::Try);
        send();
    }
}

/// A child of a process that has only asked for the driver's version gets a driver and a connection of its own.
extern "C" fn in_child() {
    let unstarted = DRIVER.try_lock().ok().filter(|driver| driver.as_ref().is_none_or(|driver| !driver.initialised));
    IS_FORKED.store(unstarted.map(|mut driver| *driver = None).is_none(), Relaxed);
    session::disconnect();
}

impl Driver {
    /// Lays the findings so far to some work that has just run.
    pub(super) fn attribute_findings(&mut self, work: &Work) {
        if session::is_active() {
            let findings = self.machine.findings.take().into_iter();
            self.unsent.extend(findings.map(|finding| (finding, Some(work.description.clone()))));
        }
    }
}

/// Tells the command what is new. The driver must not be locked, since finding the caller's line may run Python.
pub(super) fn send() {
    if !session::is_active() {
        return;
    }
    let news = Unlocked.with(|driver| {
        let mut findings = std::mem::take(&mut driver.unsent);
        findings.extend(driver.machine.findings.take().into_iter().map(|finding| (finding, None)));
        session::count(driver.launches);
        Ok((findings, driver.refusals.unhandled()))
    });
    let Ok((findings, refusals)) = news else { return };
    for (finding, work) in findings {
        session::ask::<()>(&Message::Found(caller::report(finding, work.as_deref())));
    }
    session::update_refusals(refusals);
}

fn report(driver: &mut Driver, kind: In<c_char>, message: In<c_char>) -> Outcome {
    let kind = match kind.string()?.to_bytes() {
        b"uninitialized" => FindingKind::Uninitialized,
        b"wrong-device" => FindingKind::WrongDevice,
        b"unsupported" => FindingKind::Unsupported,
        _ => return Err(Status::INVALID_VALUE),
    };
    driver.machine.findings.push(Finding::host(kind, message.string()?.to_string_lossy()));
    Ok(())
}

fn stand_in(driver: &mut Driver, library: In<c_char>, name: In<c_char>) -> Outcome {
    driver.note_stand_in(&library.string()?.to_string_lossy(), &name.string()?.to_string_lossy());
    Ok(())
}

impl Driver {
    /// Notes that something has run on the CPU in the place of a GPU library.
    pub(super) fn note_stand_in(&mut self, library: &str, name: &str) {
        if self.stand_ins.insert((library.into(), name.into())) {
            session::tell(&Message::StandIn { library: library.into(), name: name.into() });
        }
    }
}

/// Ends a test: its findings are sent, and the next test gets a healthy device.
fn checkpoint(unlocked: Unlocked, test: In<c_char>, out: Out<*const c_char>) -> Outcome {
    let test = test.string()?.to_string_lossy().into_owned();
    unlocked.run_all(Effort::Wait)?;
    send();
    let answer: serde_json::Value = session::ask(&Message::Checkpoint { test }).ok_or(Status::NOT_INITIALIZED)?;
    unlocked.with(|driver| {
        driver.refusals.take_unhandled().for_each(drop);
        driver.recover();
        Ok(())
    })?;
    runtime::take_last_error();
    let answer = CString::new(answer.to_string()).or(Err(Status::UNKNOWN))?;
    out.set(answer.as_ptr())?;
    LAST_ANSWER.set(answer);
    Ok(())
}

extern "C" fn set_library_work(on: c_int) -> c_int {
    IS_LIBRARY_WORK.set(on != 0);
    0
}

extern "C" fn set_caller_hook(hook: Option<caller::Hook>) -> c_int {
    caller::set_hook(hook);
    0
}

pub(super) fn exports() -> Vec<Target> {
    let mut targets = exports! {
        kernelproofReport => report,
        kernelproofStandIn => stand_in,
        kernelproofCheckpoint => checkpoint,
    };
    targets.push(Target::bare("kernelproofSetLibraryWork", set_library_work as _));
    targets.push(Target::bare("kernelproofSetCallerHook", set_caller_hook as _));
    targets
}
