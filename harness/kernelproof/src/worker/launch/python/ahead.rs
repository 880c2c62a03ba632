//! Imports a launcher's libraries before its first example: in a worker that waits for its turn, or in a fork server.

use std::ffi::{CStr, c_char, c_int};
use std::os::fd::IntoRawFd;
use std::os::unix::net::UnixStream;
use std::process::Command;
use std::sync::OnceLock;
use std::thread;

use anyhow::Result;
use serde_json::{Value as Json, json};

use super::interpreter::{self, Interpreter};
use super::{embed, hosted, launcher};
use crate::base::files::cache_folder;
use crate::case::Launcher;

const LEADING_IMPORTS: &str = include_str!("leading_imports.py");
const IMPORT_AHEAD: &str = include_str!("import_ahead.py");
const FORK_SERVER: &str = include_str!("fork_server.py");

/// The slow libraries that a Python launcher's file imports before it does anything else.
///
/// A file that cannot be read, or a Python that cannot be run, has none. The worker reports those.
pub fn leading_imports(launch: &Launcher) -> Vec<String> {
    let (Launcher::Python { file, .. }, Some(python)) = (launch, embed::users_python()) else { return Vec::new() };
    let output = Command::new(&python.executable).args(["-I", "-S", "-c", LEADING_IMPORTS]).arg(file).output();
    output.ok().and_then(|output| serde_json::from_slice(&output.stdout).ok()).unwrap_or_default()
}

/// What `serve.py` does before its first request.
fn plan(imports: &[String], is_virtual: bool) -> Result<Json> {
    let (glue, cache) = (is_virtual.then(launcher::glue).transpose()?, cache_folder().join("bytecode"));
    Ok(json!({"script": IMPORT_AHEAD, "imports": imports, "cache": cache.to_string_lossy(), "glue": glue}))
}

/// Starts the worker's interpreter, and waits for its imports. What goes wrong is reported for the first example.
pub fn import(imports: &[String], is_virtual: bool) {
    if let Ok(plan) = plan(imports, is_virtual) {
        interpreter::start_embedded(plan);
    }
}

type Serve = Box<dyn Fn(&[u8]) + Send + Sync>;
static SERVE: OnceLock<Serve> = OnceLock::new();

/// Makes this process a fork server. Each of its children calls `serve` with the name of its socket, on a new thread.
pub fn fork_workers(imports: &[String], is_virtual: bool, serve: impl Fn(&[u8]) + Send + Sync + 'static) -> Result<()> {
    SERVE.get_or_init(|| Box::new(serve));
    let mut plan = plan(imports, is_virtual)?;
    plan["fork_server"] = json!({"script": FORK_SERVER, "start_worker": start_worker as *const () as usize});
    // The fork server's own Python never reports that it is ready, so this returns only if that ends.
    Interpreter::start(true, plan).map(drop)
}

/// Returns the socket on which Python serves the new worker, or -1.
///
/// # Safety
/// `name` is a C string.
unsafe extern "C" fn start_worker(name: *const c_char) -> c_int {
    // SAFETY: the caller vouches for it.
    let name = unsafe { CStr::from_ptr(name) }.to_bytes().to_vec();
    let (Some(serve), Ok((ours, theirs))) = (SERVE.get(), UnixStream::pair()) else { return -1 };
    let worker = thread::Builder::new().stack_size(hosted::STACK).spawn(move || {
        interpreter::adopt_embedded(ours);
        serve(&name);
    });
    worker.map_or(-1, |_| theirs.into_raw_fd())
}
