//! Captures what a worker prints: its own marks, its sanitizer's reports, and the output of the user's code.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read};
use std::os::unix::fs::FileExt;

use super::sanitizer;
use crate::worker::protocol::{BUILDING_MARK, BUILT_MARK, MARK};

/// The limit for one request. It applies separately to the user's output, and to marks and reports.
const MAX_KEPT_BYTES: usize = 8 << 20;

/// A worker's standard output and error. It is in memory, since it is written and emptied for every example.
pub struct Log(File);

impl Log {
    pub fn new() -> io::Result<Log> {
        let file = File::from(rustix::fs::memfd_create("kernelproof-output", rustix::fs::MemfdFlags::CLOEXEC)?);
        rustix::fs::fcntl_setfl(&file, rustix::fs::OFlags::APPEND)?;
        Ok(Log(file))
    }

    pub fn writer(&self) -> io::Result<File> {
        self.0.try_clone()
    }

    /// Returns the output so far, and empties the log. A worker prints nothing between requests, so nothing is lost.
    pub fn take(&self) -> io::Result<String> {
        let output = self.read()?;
        if !output.is_empty() {
            self.0.set_len(0)?;
        }
        Ok(output)
    }

    /// Whether the worker is importing or building, or has finished more than `seen` builds. Updates `seen`.
    pub fn has_built(&self, seen: &mut usize) -> io::Result<bool> {
        let output = self.read()?;
        let ended = output.matches(BUILT_MARK).count();
        Ok(std::mem::replace(seen, ended) < ended || output.rfind(BUILDING_MARK) > output.rfind(BUILT_MARK))
    }

    /// Drops the user's output beyond the limit, so that a flood of it cannot hide a report.
    fn read(&self) -> io::Result<String> {
        let (mut kept, mut room) = (String::new(), [MAX_KEPT_BYTES; 2]);
        // Reading stops at the present length, since the worker may never stop printing.
        let so_far = ReadAt(&self.0, 0).take(self.0.metadata()?.len());
        for line in BufReader::new(so_far).split(b'\n') {
            let line = line?;
            let line = String::from_utf8_lossy(&line);
            let room = &mut room[usize::from(line.contains(MARK) || line.contains(sanitizer::PREFIX))];
            if *room > 0 {
                *room = room.saturating_sub(line.len() + 1);
                kept.extend([&line, "\n"]);
            }
        }
        Ok(kept)
    }
}

/// Reads from an offset of its own, since the worker shares the file's.
struct ReadAt<'f>(&'f File, u64);

impl Read for ReadAt<'_> {
    fn read(&mut self, bytes: &mut [u8]) -> io::Result<usize> {
        self.0.read_at(bytes, self.1).inspect(|count| self.1 += *count as u64)
    }
}

/// The last lines of some output, without the worker's own marks.
pub fn last_lines(output: &str) -> Vec<String> {
    let lines: Vec<&str> = output.lines().filter(|line| !line.starts_with(MARK) && !line.trim().is_empty()).collect();
    lines[lines.len().saturating_sub(12)..].iter().map(|line| line.chars().take(300).collect()).collect()
}

/// Formats [`last_lines`] to follow an error message.
pub fn last_words(output: &str) -> String {
    last_lines(output).iter().map(|line| format!("\n{line}")).collect()
}
