//! Fork servers: processes that import a Python launcher's libraries once, and fork workers before CUDA starts.
//!
//! To import PyTorch takes seconds, and every device fault costs a worker. `fork_server.py` is the other side.

use std::fs::File;
use std::io::{self, IoSlice, Read};
use std::mem::MaybeUninit;
use std::net::Shutdown;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::os::unix::process::ExitStatusExt;
use std::process::{Command, ExitStatus, Stdio};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use anyhow::Result;
use rustix::net::{
    AddressFamily, SendAncillaryBuffer, SendAncillaryMessage, SendFlags, SocketFlags, SocketType, sendmsg, socketpair,
};

use super::group::Group;
use super::{Spec, is_readable};
use crate::worker::protocol::{FORK_SERVER_NAME, SOCKET_VARIABLE};

/// Each holds some hundred megabytes, so only the latest are kept.
const MAX_SERVERS: usize = 4;

struct ForkServer {
    spec: Spec,
    group: Mutex<Group>,
    requests: OwnedFd,
}

/// The latest first.
fn servers() -> MutexGuard<'static, Vec<Arc<ForkServer>>> {
    static SERVERS: Mutex<Vec<Arc<ForkServer>>> = Mutex::new(Vec::new());
    SERVERS.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Ends every server whose workers have ended.
pub fn shut_down() {
    servers().clear();
}

/// A worker that a server has forked, or will fork once it has imported.
pub struct Forked {
    /// The server answers with the worker's status when that has ended, and kills its group once this side is shut.
    control: UnixStream,
    status: Option<ExitStatus>,
    server: Arc<ForkServer>,
}

impl Forked {
    /// Asks for a worker that connects to the socket `name`. `command` would start one without a server.
    pub fn new(spec: &Spec, command: impl FnOnce() -> Result<Command>, name: &str, log: &File) -> Result<Forked> {
        let mut servers = servers();
        servers.retain(|server| !server.group.lock().unwrap_or_else(PoisonError::into_inner).has_ended());
        let server = match servers.iter().position(|server| server.spec == *spec) {
            Some(position) => servers.remove(position),
            None => {
                let (requests, theirs) =
                    socketpair(AddressFamily::UNIX, SocketType::SEQPACKET, SocketFlags::CLOEXEC, None)?;
                let mut command = command()?;
                command
                    .env(SOCKET_VARIABLE, FORK_SERVER_NAME)
                    .stdin(theirs)
                    .stdout(Stdio::null())
                    .stderr(Stdio::null());
                Arc::new(ForkServer { spec: spec.clone(), group: Group::spawn(command)?.into(), requests })
            }
        };
        servers.insert(0, server.clone());
        servers.truncate(MAX_SERVERS);

        let (control, theirs) = UnixStream::pair()?;
        let (descriptors, mut space) =
            ([log.as_fd(), theirs.as_fd()], [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(2))]);
        let mut attached = SendAncillaryBuffer::new(&mut space);
        attached.push(SendAncillaryMessage::ScmRights(&descriptors));
        // If the server has just died, `control` shows that.
        let _ = sendmsg(&server.requests, &[IoSlice::new(name.as_bytes())], &mut attached, SendFlags::NOSIGNAL);
        Ok(Forked { control, status: None, server })
    }

    /// Whether the worker or its server has died.
    pub fn has_ended(&self) -> bool {
        is_readable(&self.control, Default::default())
    }

    /// Kills a server that is stuck in its imports, and returns its exit status.
    pub fn kill_server(&self) -> io::Result<ExitStatus> {
        self.server.group.lock().unwrap_or_else(PoisonError::into_inner).kill()
    }

    /// Kills the worker with its children, and returns its exit status. It waits for the fork.
    pub fn kill(&mut self) -> io::Result<ExitStatus> {
        if let Some(status) = self.status {
            return Ok(status);
        }
        let mut status = [0; 4];
        self.control.shutdown(Shutdown::Write)?;
        self.control.read_exact(&mut status)?;
        Ok(*self.status.insert(ExitStatus::from_raw(i32::from_le_bytes(status))))
    }
}
