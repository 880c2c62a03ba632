//! Runs the command with this process's input and output, passes signals on to it, and waits for what it leaves running.

use std::ffi::{c_int, c_void};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::process::{Command, ExitStatus};
use std::sync::atomic::{AtomicI32, Ordering::SeqCst};
use std::time::{Duration, Instant};
use std::{fs, mem, ptr, thread};

use kernelproof_vgpu::session::protocol::SOCKET_VARIABLE;

use super::server::Server;
use super::tell;
use crate::base::text::join;

/// How long processes that outlive the command may stay silent. Those that never called CUDA are mostly daemons, such as
/// a compiler's cache, which would never end.
const PATIENCE_WITH_CUDA: Duration = Duration::from_secs(30);
const PATIENCE_WITHOUT_CUDA: Duration = Duration::from_secs(3);

/// The command's process id while it runs, and otherwise 0.
static COMMAND: AtomicI32 = AtomicI32::new(0);
/// The last signal that asked this process to stop, or 0.
static STOP_SIGNAL: AtomicI32 = AtomicI32::new(0);

pub struct Ending {
    /// The error says why the command did not start.
    pub status: Result<ExitStatus, String>,
    /// The signal that cut the run short.
    pub interruption: Option<i32>,
    /// The processes that were still running when the wait for them ended.
    pub left_running: Vec<String>,
}

pub fn run(mut command: Command, server: &Server) -> Ending {
    pass_signals_on();
    let status = command.spawn().and_then(|mut child| {
        COMMAND.store(child.id() as i32, SeqCst);
        child.wait()
    });
    COMMAND.store(0, SeqCst);
    let status = status.map_err(|error| format!("cannot run {}: {error}", command.get_program().display()));
    // A command that takes Ctrl-C in its stride, as an interactive Python does, was not cut short. One that exits with
    // 0 on SIGTERM, having saved its state, was.
    if status.as_ref().is_ok_and(ExitStatus::success) && STOP_SIGNAL.load(SeqCst) == libc::SIGINT {
        STOP_SIGNAL.store(0, SeqCst);
    }
    let left_running = wait_for_descendants(server);
    Ending { status, interruption: Some(STOP_SIGNAL.load(SeqCst)).filter(|signal| *signal != 0), left_running }
}

/// Keeps this process alive through the signals that stop a command, so that it reports what was found until then.
fn pass_signals_on() {
    extern "C" fn handle(signal: c_int, info: *mut libc::siginfo_t, _: *mut c_void) {
        if !matches!(signal, libc::SIGUSR1 | libc::SIGUSR2) {
            STOP_SIGNAL.store(signal, SeqCst);
        }
        let command = COMMAND.load(SeqCst);
        // SAFETY: the kernel gives a valid `info` to a handler that has `SA_SIGINFO`, and a handler may call `kill`.
        unsafe {
            // The terminal has sent its Ctrl-C to the command too.
            let is_from_keyboard = (*info).si_code == libc::SI_KERNEL && signal != libc::SIGHUP;
            if command != 0 && !is_from_keyboard {
                libc::kill(command, signal);
            }
        }
    }
    for signal in [libc::SIGINT, libc::SIGQUIT, libc::SIGTERM, libc::SIGHUP, libc::SIGUSR1, libc::SIGUSR2] {
        // SAFETY: zeros are a valid `sigaction`, and the handler has the signature that `SA_SIGINFO` calls for.
        unsafe {
            let mut action: libc::sigaction = mem::zeroed();
            libc::sigaction(signal, ptr::null(), &mut action);
            // The command inherits a signal that is ignored, as under `nohup`.
            if action.sa_sigaction != libc::SIG_IGN {
                action.sa_sigaction = handle as *const () as usize;
                action.sa_flags = libc::SA_SIGINFO | libc::SA_RESTART;
                libc::sigaction(signal, &action, ptr::null_mut());
            }
        }
    }
}

/// Waits until the command's processes have all ended and been heard out, or have been silent for too long. Gives those
/// that still run.
fn wait_for_descendants(server: &Server) -> Vec<String> {
    let (command_ended, mut was_empty, mut has_told) = (Instant::now(), false, false);
    loop {
        let running = descendants(server.socket());
        let (is_connected, last_message) = server.activity();
        // A process shows no environment for a moment while it starts a program, so one look is not enough.
        let is_empty = running.is_empty() && !is_connected;
        let is_interrupted = STOP_SIGNAL.load(SeqCst) != 0;
        let patience = if is_connected && !is_interrupted { PATIENCE_WITH_CUDA } else { PATIENCE_WITHOUT_CUDA };
        let silent_since = if is_interrupted { command_ended } else { last_message.max(command_ended) };
        if (is_empty && was_empty) || silent_since.elapsed() > patience {
            return running;
        }
        if !has_told && !running.is_empty() && command_ended.elapsed() > PATIENCE_WITHOUT_CUDA {
            tell(&format!("kernelproof: the command has ended; waiting for {}", join(&running, ", ")));
            has_told = true;
        }
        was_empty = is_empty;
        thread::sleep(Duration::from_millis(if is_empty { 10 } else { 30 }));
    }
}

/// The processes whose environment names this session's socket, each as its name and id.
fn descendants(socket: &Path) -> Vec<String> {
    let variable = [SOCKET_VARIABLE.as_bytes(), b"=", socket.as_os_str().as_bytes()].concat();
    let describe = |process: fs::DirEntry| {
        let id: u32 = process.file_name().to_str()?.parse().ok()?;
        fs::read(process.path().join("environ")).ok()?.split(|byte| *byte == 0).find(|entry| *entry == variable)?;
        Some(name(id))
    };
    fs::read_dir("/proc").into_iter().flatten().flatten().filter_map(describe).collect()
}

/// Such as `python (process 812)`.
pub fn name(id: u32) -> String {
    let program = fs::read_to_string(format!("/proc/{id}/comm")).unwrap_or_default();
    format!("{} (process {id})", program.trim().escape_debug()).trim_start().to_owned()
}

/// A process's id, and then those of its ancestors.
pub fn lineage(id: u32) -> Vec<u32> {
    let parent = |id: &u32| {
        let status = fs::read_to_string(format!("/proc/{id}/status")).ok()?;
        status.lines().find_map(|line| line.strip_prefix("PPid:"))?.trim().parse().ok()
    };
    std::iter::successors(Some(id), parent).collect()
}
