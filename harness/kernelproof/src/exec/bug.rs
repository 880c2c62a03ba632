//! Puts a process's report in the user's terms: their own lines on the device and on the host, and which bug it is.

use std::path::{Path, PathBuf};

use kernelproof_vgpu as vgpu;
use kernelproof_vgpu::session::protocol::{Caller, Note};

use super::host_lines::HostLines;
use super::paths;
use crate::base::files::shown;
use crate::base::finding::{Finding, Kind, Site, SourceLine};
use crate::base::text::join;
use crate::case::Waiver;
use crate::compile::demangle;
use crate::engine::Reported;
use crate::report::text;

/// The file that the machine names for code with no line information.
const NO_SOURCE: &str = "<ptx>";

#[derive(Clone)]
pub struct Bug {
    pub identity: Identity,
    verdict: Verdict,
    /// Every line on the host that the notes name.
    host_lines: Vec<SourceLine>,
}

#[derive(Clone)]
enum Verdict {
    Finding(Box<Finding>),
    /// The virtual GPU lacks something. The first line says what, and the others say where.
    Unsupported(Vec<String>),
}

/// Reports with the same identity are one bug, whichever process or launch showed them.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Identity {
    kind: Option<Kind>,
    lines: Vec<SourceLine>,
    /// What tells bugs apart where lines cannot.
    words: String,
}

impl Bug {
    /// `None` for something unsupported.
    pub fn finding(&self) -> Option<Reported> {
        let Verdict::Finding(finding) = &self.verdict else { return None };
        Some(Reported::new(Finding::clone(finding), "virtual".into()))
    }

    /// What the virtual GPU lacks, if that is what this is.
    pub fn unsupported(&self) -> Option<&str> {
        let Verdict::Unsupported(lines) = &self.verdict else { return None };
        lines.first().map(String::as_str)
    }

    pub fn text(&self) -> String {
        text::inert(&match &self.verdict {
            Verdict::Unsupported(lines) => format!("unsupported: {}", lines.join("\n  ")),
            Verdict::Finding(_) => Vec::from_iter(self.finding().iter().flat_map(text::finding)).join("\n"),
        })
    }

    /// A waiver may name a line of the kernel or of the host.
    pub fn is_covered_by(&self, waiver: &Waiver) -> bool {
        let Verdict::Finding(finding) = &self.verdict else { return false };
        let mut everywhere = Finding::clone(finding);
        everywhere.site.stack.extend(self.host_lines.iter().cloned());
        waiver.covers(&everywhere)
    }
}

/// Tells the user's lines from those of the libraries that they use.
#[derive(Default)]
pub struct Locator {
    toolkit_folders: Vec<PathBuf>,
    host_lines: HostLines,
}

impl Locator {
    pub fn new(toolkit_folders: Vec<PathBuf>) -> Locator {
        Locator { toolkit_folders, ..Locator::default() }
    }

    pub fn describe(&mut self, found: &vgpu::Finding, notes: &[Note]) -> Bug {
        let places = Vec::from_iter(notes.iter().map(|note| self.places(&note.caller)));
        let submitted_at = places.first().cloned().unwrap_or_default();
        let kernel = found.site.as_ref().map(|site| kernel_name(&site.kernel));

        let mut details = Vec::from_iter(kernel.iter().map(|kernel| format!("in kernel `{kernel}`")));
        let other = found.other.as_ref().map(|other| self.site(other));
        details.extend(found.site.iter().zip(&found.other).filter_map(|(site, other)| other_thread(site, other)));
        for (note, lines) in notes.iter().zip(&places) {
            details.push(format!("{} {}", note.text, describe_places(lines, &note.caller)));
        }
        let site = found.site.as_ref().map(|site| self.site(site));
        let stack = site.as_ref().map_or(&[][..], |site| &site.stack);
        if stack.first().is_some_and(|line| line.file == NO_SOURCE) {
            details.push("the kernel has no line information; build it with -lineinfo".into());
        }

        let host_lines = places.concat();
        let Some(kind) = Kind::of_virtual(found.kind) else {
            let place = stack.first().map(|line| format!("--> {line}"));
            let lines = found.message.lines().map(str::to_owned).chain(place).chain(details).collect();
            let identity = Identity { kind: None, lines: Vec::new(), words: found.message.clone() };
            return Bug { identity, verdict: Verdict::Unsupported(lines), host_lines };
        };

        let mut lines = Vec::from_iter(site.iter().chain(&other).filter_map(|site| site.stack.first()).cloned());
        lines.sort();
        // A fault in a library's kernel, or in how a kernel was launched, is a bug of the line that launched it.
        let is_in_users_kernel = stack.first().is_some_and(|line| self.is_users(line));
        if !is_in_users_kernel || matches!(kind, Kind::WrongDevice | Kind::WrongStream) {
            lines.extend(submitted_at.first().cloned());
        }
        let words = match kernel {
            Some(kernel) if !is_in_users_kernel => kernel,
            None if lines.is_empty() => found.message.clone(),
            _ => String::new(),
        };
        let mut finding = Finding::from_text(kind, &found.message);
        finding.details.extend(details);
        (finding.site, finding.other) = (site.unwrap_or(Site { stack: submitted_at, thread: None }), other);
        Bug {
            identity: Identity { kind: Some(kind), lines, words },
            verdict: Verdict::Finding(finding.into()),
            host_lines,
        }
    }

    /// Keeps the user's lines of a kernel's stack, or all of them if the kernel is wholly a library's.
    fn site(&self, site: &vgpu::Site) -> Site {
        let mut stack = Vec::from_iter(site.stack.iter().filter(|at| at.line > 0).map(|at| line(&at.file, at.line)));
        if stack.iter().any(|line| self.is_users(line)) {
            stack.retain(|line| self.is_users(line));
        }
        stack.dedup();
        Site { stack, thread: Some((site.block, site.thread)) }
    }

    /// The user's innermost line of native code and their line of Python, as far as each is known.
    fn places(&mut self, caller: &Caller) -> Vec<SourceLine> {
        let python = caller.python.as_ref().and_then(|place| {
            let (file, number) = place.rsplit_once(':')?;
            Some(line(file, number.parse().ok()?))
        });
        let native = self.host_lines.of(&caller.native).into_iter().map(|at| line(&at.file, at.line));
        let native = Vec::from_iter(native.filter(|line| self.is_users(line)));
        // Libraries and interpreters with line information name sources that are not on this machine. So may a program
        // that was built elsewhere, and then nothing better is known.
        let present = native.iter().find(|line| Path::new(&line.file).exists());
        let native = present.or(native.first().filter(|_| python.is_none())).cloned();
        native.into_iter().chain(python).collect()
    }

    fn is_users(&self, line: &SourceLine) -> bool {
        const SYSTEM_FOLDERS: [&str; 3] = ["/usr/include", "/usr/lib", "/rustc"];
        const FRAMEWORKS: [&str; 4] = ["torch", "triton", "cupy", "nvidia"];
        // Headers of NVIDIA's and of the C++ library have these in their paths wherever they were installed.
        const MARKS: [&str; 4] =
            ["/targets/x86_64-linux/", "/targets/sbsa-linux/", "/include/c++/", "/.cargo/registry/"];
        let file = std::path::absolute(&line.file).unwrap_or_default();
        let is_of_framework = |packages: &Path| FRAMEWORKS.iter().any(|name| file.starts_with(packages.join(name)));
        // A project may have a `cuda/include` of its own. A toolkit's has the runtime's header, or is on another machine.
        let is_toolkits = |folder: &Path| {
            folder.ends_with("cuda/include") && (folder.join("cuda_runtime.h").exists() || !folder.exists())
        };
        !(line.file == NO_SOURCE
            || file.ancestors().any(is_toolkits)
            || SYSTEM_FOLDERS.iter().any(|folder| file.starts_with(folder))
            || self.toolkit_folders.iter().any(|folder| file.starts_with(folder))
            || paths::python_packages(&file).is_some_and(is_of_framework)
            || MARKS.iter().any(|mark| line.file.contains(mark)))
    }
}

/// A line, in the file's name as the user knows it.
fn line(file: &str, line: u32) -> SourceLine {
    SourceLine { file: shown(&Path::new(file).canonicalize().unwrap_or(file.into())), line }
}

/// The name in C++ of a PTX entry.
fn kernel_name(entry: &str) -> String {
    // In relocatable device code, a `static` kernel's name follows `__nv_static_N_`, a file's mark of N bytes, and `_`.
    let unmarked = entry.strip_prefix("__nv_static_").and_then(|rest| {
        let (length, rest) = rest.split_once('_')?;
        rest.get(length.parse::<usize>().ok()?..)?.strip_prefix('_')
    });
    let symbol = unmarked.unwrap_or(entry);
    demangle(symbol).map_or(symbol.to_owned(), |kernel| kernel.name)
}

/// Names the thread that made the earlier access of a race, or waits at the other barrier. Where the other site is the
/// use of a bad value, it is mostly the same thread's.
fn other_thread(site: &vgpu::Site, other: &vgpu::Site) -> Option<String> {
    let is_another = (site.block, site.thread) != (other.block, other.thread);
    is_another
        .then(|| format!("the other thread is block ({}) thread ({})", join(other.block, ","), join(other.thread, ",")))
}

fn describe_places(lines: &[SourceLine], caller: &Caller) -> String {
    match (lines, caller.native.first()) {
        ([native, python], _) => format!("{native}, called from {python}"),
        ([line, ..], _) => line.to_string(),
        ([], Some(frame)) if paths::python_packages(&frame.object).is_some() => shown(&frame.object),
        ([], Some(frame)) => {
            format!("an unknown line of {} (build it with -g, or Cargo's `debug = true`)", shown(&frame.object))
        }
        ([], None) => "an unknown line".into(),
    }
}
