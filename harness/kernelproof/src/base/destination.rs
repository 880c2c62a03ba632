//! Works out where a path that the user gave for a report leads, and writes there.

use std::fs::{self, File, Metadata};
use std::io::{self, Write};
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};

use super::files::{self, resolve, shown};

pub enum Destination {
    /// Opening `/dev/stdout` again would write over what was printed, where it is redirected to a file.
    Stdout,
    Stderr,
    /// A pipe, a device or GitHub's step summary, which other writers share.
    Appended(PathBuf),
    /// An ordinary file, which need not exist yet. The path holds no symbolic link.
    File(PathBuf),
}

impl Destination {
    pub fn of(path: &Path) -> Result<Destination> {
        // The links in /dev/fd lead to pipes and deleted files, which have no path to resolve to.
        let has_no_name = fs::metadata(path).is_ok_and(|file| !file.is_file() || file.nlink() == 0);
        let target = if has_no_name { path.to_owned() } else { resolve(path)? };
        ensure!(!target.is_dir() && !path.to_string_lossy().ends_with('/'), "{} is a folder", shown(path));
        let is_open_as = |stream: BorrowedFd| {
            let open = stream.try_clone_to_owned().and_then(|stream| File::from(stream).metadata());
            is_same_inode(open, fs::metadata(&target))
        };
        let summary = std::env::var_os("GITHUB_STEP_SUMMARY").and_then(|summary| resolve(summary.as_ref()).ok());
        Ok(if is_open_as(io::stdout().as_fd()) {
            Destination::Stdout
        } else if is_open_as(io::stderr().as_fd()) {
            Destination::Stderr
        } else if has_no_name || summary.is_some_and(|summary| is_same_file(&summary, &target)) {
            Destination::Appended(target)
        } else {
            Destination::File(target)
        })
    }

    /// The file in which `run` saves its results as they come, if its JSON report goes here.
    pub fn journal(&self) -> Result<Option<PathBuf>> {
        let Destination::File(path) = self else { return Ok(None) };
        let mut name = path.clone().into_os_string();
        name.push(".partial");
        resolve(name.as_ref()).map(Some)
    }

    pub fn write(&self, text: &str) -> Result<()> {
        let append = |path: &Path| {
            let mut file = File::options().append(true).create(true).open(path)?;
            // Markdown would run into earlier text that does not end its line.
            let gap = if file.metadata()?.len() > 0 { "\n" } else { "" };
            write!(file, "{gap}{text}")
        };
        let (written, path) = match self {
            Destination::Stdout => (io::stdout().write_all(text.as_bytes()), Path::new("/dev/stdout")),
            Destination::Stderr => (io::stderr().write_all(text.as_bytes()), Path::new("/dev/stderr")),
            Destination::Appended(path) => (append(path), &**path),
            // A rename would leave the file's other names with the old report.
            Destination::File(path) if has_hard_links(path) => (fs::write(path, text), &**path),
            Destination::File(path) => return files::replace(path, text),
        };
        written.with_context(|| format!("cannot write {}", shown(path)))
    }
}

pub fn has_hard_links(path: &Path) -> bool {
    fs::metadata(path).is_ok_and(|file| file.nlink() > 1)
}

/// Whether two resolved paths name one file, which need not exist yet.
pub fn is_same_file(a: &Path, b: &Path) -> bool {
    a == b || is_same_inode(fs::metadata(a), fs::metadata(b))
}

fn is_same_inode(a: io::Result<Metadata>, b: io::Result<Metadata>) -> bool {
    matches!((a, b), (Ok(a), Ok(b)) if (a.dev(), a.ino()) == (b.dev(), b.ino()))
}
