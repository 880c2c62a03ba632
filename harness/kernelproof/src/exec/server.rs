//! The socket that the command's processes report to, with a thread for each process.

use std::collections::BTreeSet;
use std::fs::{self, Permissions};
use std::io::{BufRead, BufReader, Write};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Instant;
use std::{mem, thread};

use anyhow::{Context, Result, bail};
use kernelproof_vgpu::AssemblyError;
use kernelproof_vgpu::session::protocol::{Assembled, Message, Setup};
use serde::Serialize;
use tempfile::TempDir;

use super::session::Session;
use super::{paths, process, tell};
use crate::compile;
use crate::report::text;

pub struct Server {
    shared: Arc<Shared>,
    socket: PathBuf,
    _folder: TempDir,
}

struct Shared {
    setup: Setup,
    session: Mutex<Session>,
    last_message: Mutex<Instant>,
}

fn locked<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Server {
    pub fn start(setup: Setup, session: Session) -> Result<Server> {
        let mut private = tempfile::Builder::new();
        private.prefix("kernelproof-").permissions(Permissions::from_mode(0o700));
        let folder = private.tempdir_in(paths::temporary_folder()).context("cannot make a temporary folder")?;
        let socket = folder.path().join("socket");
        let listener = UnixListener::bind(&socket).with_context(|| format!("cannot listen on {}", socket.display()))?;
        let shared = Arc::new(Shared { setup, session: Mutex::new(session), last_message: Mutex::new(Instant::now()) });
        let server = Server { shared: shared.clone(), socket, _folder: folder };
        thread::spawn(move || {
            for stream in listener.incoming() {
                let shared = shared.clone();
                thread::spawn(move || {
                    if let Err(error) = stream.map_err(Into::into).and_then(|stream| shared.serve(&stream)) {
                        locked(&shared.session).breakdowns.insert(format!("{error:#}"));
                    }
                });
            }
        });
        Ok(server)
    }

    pub fn socket(&self) -> &Path {
        &self.socket
    }

    /// Whether any process is connected, and when one last spoke.
    pub fn activity(&self) -> (bool, Instant) {
        let is_connected = locked(&self.shared.session).processes.iter().any(|process| process.is_connected);
        (is_connected, *locked(&self.shared.last_message))
    }

    pub fn finish(self) -> Session {
        let mut session = mem::take(&mut *locked(&self.shared.session));
        (0..session.processes.len()).for_each(|process| session.enter_refusals(process));
        session
    }
}

impl Shared {
    fn serve(&self, stream: &UnixStream) -> Result<()> {
        let mut reader = BufReader::new(stream);
        let pid = match receive(&mut reader)? {
            Some(Message::Hello { pid }) => pid,
            Some(_) => bail!("a process did not introduce itself"),
            None => return Ok(()),
        };
        let process = locked(&self.session).connect(process::name(pid), process::lineage(pid));
        answer(stream, &self.setup);
        let ended = loop {
            match receive(&mut reader) {
                Ok(Some(message)) => self.handle(stream, process, pid, message),
                other => break other,
            }
        };
        let mut session = locked(&self.session);
        session.breakdowns.extend(ended.err().map(|error| format!("{error:#}")));
        session.disconnect(process);
        Ok(())
    }

    fn handle(&self, stream: &UnixStream, process: usize, pid: u32, message: Message) {
        *locked(&self.last_message) = Instant::now();
        let session = || locked(&self.session);
        match message {
            Message::Hello { .. } => answer(stream, &self.setup),
            Message::Assemble { ptx, arch } => answer(stream, &self.assemble(&ptx, arch, pid)),
            Message::Found(report) => {
                session().enter(process, &report);
                answer(stream, &());
            }
            Message::Refused(reports) => session().set_refusals(process, reports),
            Message::Launches(launches) => session().set_launches(process, launches),
            Message::StandIn { library, name } => _ = session().stand_ins.entry(library).or_default().insert(name),
            Message::Progress { kernel, blocks_done, blocks, seconds } => {
                let line = format!("kernelproof: `{kernel}` has run {blocks_done} of {blocks} blocks in {seconds} s");
                tell(&text::inert(&line));
            }
            Message::Checkpoint { .. } => {
                let checkpoint = session().checkpoint(process);
                answer(stream, &checkpoint);
            }
        }
    }

    fn assemble(&self, ptx: &str, arch: u32, pid: u32) -> Assembled {
        match compile::assemble(ptx, arch, || ptxas_of_python(pid)) {
            Ok(Some(cubin)) => Assembled::Cubin(cubin),
            Ok(None) => {
                locked(&self.session).unassembled_modules += 1;
                Assembled::Skipped
            }
            Err(AssemblyError::Refused(words)) => Assembled::Refused(words),
            Err(AssemblyError::Failed(words)) => {
                locked(&self.session).breakdowns.insert(format!("cannot assemble a module's PTX: {words}"));
                Assembled::Failed(words)
            }
        }
    }
}

/// `None` once the process has ended. One that was killed may leave half a message, or an answer unread.
fn receive(reader: &mut impl BufRead) -> Result<Option<Message>> {
    let mut line = Vec::new();
    if reader.read_until(b'\n', &mut line).is_err() || !line.ends_with(b"\n") {
        return Ok(None);
    }
    serde_json::from_slice(&line).context("a process sent a message that this kernelproof does not understand")
}

/// A process that cannot be answered has ended, which the next read shows.
fn answer(mut stream: &UnixStream, value: &impl Serialize) {
    let _ = serde_json::to_string(value).map(|json| stream.write_all((json + "\n").as_bytes()));
}

/// The copies of ptxas among the Python packages that a process has loaded. Triton's reads the PTX that Triton makes,
/// and NVIDIA's wheel matches the NVRTC beside it.
fn ptxas_of_python(pid: u32) -> Vec<PathBuf> {
    const PROGRAMS: [&str; 4] = [
        "nvidia/cu13/bin/ptxas",
        "nvidia/cuda_nvcc/bin/ptxas",
        "triton/backends/nvidia/bin/ptxas",
        "triton/backends/nvidia/bin/ptxas-blackwell",
    ];
    let maps = fs::read_to_string(format!("/proc/{pid}/maps")).unwrap_or_default();
    let mapped = maps.lines().filter_map(|line| Some(Path::new(&line[line.find('/')?..])));
    let folders = BTreeSet::from_iter(mapped.filter_map(paths::python_packages));
    folders.into_iter().flat_map(|folder| PROGRAMS.map(|program| folder.join(program))).collect()
}
