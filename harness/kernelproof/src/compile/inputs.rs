//! What a build depended on, as seen by watching the compiler.
//!
//! A list of the headers that were included is not enough, because a build also depends on the files that the compiler
//! looked for and did not find. So `nvrtc/trace.rs` and `cpp/trace.c` report every path and environment variable that
//! the compiler asks for, and a build is current while each of those would get the same answer.

use std::collections::{BTreeMap, BTreeSet};
use std::env;
use std::fs::{self, File};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, PoisonError};
use std::time::UNIX_EPOCH;

use serde::{Deserialize, Serialize};

use super::hash;

const SECOND: i64 = 1_000_000_000;
/// The compilers read these variables, but they differ between runs and do not affect the code.
const IRRELEVANT_VARIABLES: [&str; 7] = ["PWD", "TMPDIR", "TMP", "TEMP", "TERM", "COLUMNS", "MAKEFLAGS"];

/// What `stat` says is at a path, after following links. Times are in nanoseconds.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Stamp {
    Absent,
    Folder,
    File { inode: i64, size: i64, modified: i64, changed: i64 },
}

impl Stamp {
    pub fn of(path: &Path) -> Stamp {
        let Ok(mut status) = fs::metadata(path) else { return Stamp::Absent };
        if status.is_dir() {
            return Stamp::Folder;
        }
        // NFS answers `stat` from a cache that can be a minute old, but asks the server when a file is opened.
        if status.is_file() {
            status = File::open(path).and_then(|file| file.metadata()).unwrap_or(status);
        }
        Stamp::File {
            inode: status.ino() as i64,
            size: status.size() as i64,
            modified: status.mtime().wrapping_mul(SECOND).wrapping_add(status.mtime_nsec()),
            changed: status.ctime().wrapping_mul(SECOND).wrapping_add(status.ctime_nsec()),
        }
    }

    /// Whether the file changed so near to `time` that a further edit could leave it with the same stamp. File systems
    /// count either in whole seconds or in the kernel's ticks.
    fn is_too_recent(self, time: i64) -> bool {
        let Stamp::File { changed, .. } = self else { return false };
        time.abs_diff(changed) < if changed % SECOND == 0 { SECOND } else { SECOND / 100 } as u64
    }
}

pub fn now() -> i64 {
    UNIX_EPOCH.elapsed().unwrap_or_default().as_nanos() as i64
}

/// What a compiler asked for during one build, and the files that the build left in the cache.
#[derive(Default)]
pub struct Trace {
    lookups: BTreeSet<(PathBuf, Stamp)>,
    outputs: Vec<(PathBuf, String)>,
    pub variables: BTreeSet<String>,
    is_unreliable: bool,
}

impl Trace {
    /// Notes that the compiler found `stamp` at `path`, just before it read the file.
    pub fn add_lookup(&mut self, path: PathBuf, stamp: Stamp, time: i64) {
        if !["/dev", "/proc", "/sys"].iter().any(|folder| path.starts_with(folder)) {
            self.is_unreliable |= stamp.is_too_recent(time);
            self.lookups.insert((path, stamp));
        }
    }

    pub fn add_output(&mut self, path: PathBuf, contents: &[u8]) {
        self.outputs.push((path, hash(contents)));
    }

    /// Names a file that every build reads. If the trace lacks it, some tool escaped being watched.
    pub fn require(&mut self, name: &str) {
        self.is_unreliable |= !self.lookups.iter().any(|(path, stamp)| path.ends_with(name) && *stamp != Stamp::Absent);
    }

    /// Gives `None` if the build must not be reused, as when a file was edited while the compiler ran.
    pub fn finish(self) -> Option<Inputs> {
        let names = self.variables.into_iter().filter(|name| !IRRELEVANT_VARIABLES.contains(&name.as_str()));
        let variables = names.map(|name| (variable_hash(&name), name)).collect();
        let mut files = Vec::new();
        for (path, stamp) in self.lookups {
            let hash = file_hash(&path, stamp);
            (Stamp::of(&path) == stamp).then(|| files.push((path, Some(stamp), hash)))?;
        }
        files.extend(self.outputs.into_iter().map(|(path, hash)| (path, None, Some(hash))));
        (!self.is_unreliable).then_some(Inputs { files, variables })
    }
}

#[derive(Serialize, Deserialize)]
pub struct Inputs {
    /// Each path with its stamp and the hash of its contents. Outputs have no stamp, so they are always read again.
    files: Vec<(PathBuf, Option<Stamp>, Option<String>)>,
    /// The hash of each environment variable's value, and its name.
    variables: Vec<(Option<String>, String)>,
}

impl Inputs {
    pub fn are_unchanged(&self) -> bool {
        self.variables.iter().all(|(hash, name)| variable_hash(name) == *hash)
            && self.files.iter().all(|(path, before, hash)| match (*before, Stamp::of(path)) {
                // A folder that has gone matters only through the files in it, which have their own entries.
                (Some(Stamp::Folder), Stamp::Absent) => true,
                (before, stamp) => before == Some(stamp) || (hash.is_some() && file_hash(path, stamp) == *hash),
            })
    }
}

fn variable_hash(name: &str) -> Option<String> {
    env::var_os(name).map(|value| hash(value.as_encoded_bytes()))
}

/// The hash of a file that has this stamp. Hashes are remembered, because the compilers themselves are large.
fn file_hash(path: &Path, stamp: Stamp) -> Option<String> {
    static KNOWN: Mutex<BTreeMap<(PathBuf, Stamp), String>> = Mutex::new(BTreeMap::new());
    let known = || KNOWN.lock().unwrap_or_else(PoisonError::into_inner);
    let (key, is_settled) = ((path.to_owned(), stamp), !stamp.is_too_recent(now()));
    if let Some(hash) = known().get(&key) {
        return Some(hash.clone());
    }
    let file = path.is_file().then(|| File::open(path))?.ok()?;
    let hash = blake3::Hasher::new().update_reader(file).ok()?.finalize().to_hex()[..16].to_owned();
    if is_settled && Stamp::of(path) == stamp {
        known().insert(key, hash.clone());
    }
    Some(hash)
}
