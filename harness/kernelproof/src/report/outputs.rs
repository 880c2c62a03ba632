//! The flags that ask for a report, and the rule for which files a report may replace.
//! A new format is a module and a row of [`FORMATS`].

use std::io::Write;
use std::path::{Path, PathBuf};

use anyhow::{Result, bail, ensure};
use clap::error::ErrorKind;
use clap::{Arg, ArgAction, ArgMatches, Args, Command, FromArgMatches, value_parser};

use super::{Report, annotations, html, junit, lcov, markdown};
use crate::base::destination::{Destination, has_hard_links, is_same_file};
use crate::base::files::{first_bytes, shown};
use crate::case::Case;

struct Format {
    flag: &'static str,
    help: &'static str,
    extensions: &'static [&'static str],
    /// Every report of this format starts with this text.
    opening: &'static str,
    render: fn(&Report) -> Result<String>,
}

static FORMATS: [Format; 5] = [
    Format {
        flag: "json",
        help: "Write the results as JSON",
        extensions: &["json"],
        opening: "{\n  \"format\": ",
        render: |report| Ok(serde_json::to_string_pretty(report)? + "\n"),
    },
    Format {
        flag: "junit",
        help: "Write the results as JUnit XML",
        extensions: &["xml"],
        opening: "<?xml version=\"1.0\" encoding=\"UTF-8\"?>\n<testsuites ",
        render: junit::render,
    },
    Format {
        flag: "html",
        help: "Write the results as one self-contained page",
        extensions: &["html", "htm"],
        opening: "<!doctype html>",
        render: |report| Ok(html::render(report)),
    },
    Format {
        flag: "markdown",
        help: "Write a summary in Markdown",
        extensions: &["md", "markdown"],
        opening: "## kernelproof: ",
        render: |report| Ok(markdown::render(report)),
    },
    Format {
        flag: "lcov",
        help: "Write the lines and branches that the virtual GPU reached, for lcov",
        extensions: &["info", "lcov"],
        opening: "SF:",
        render: |report| Ok(lcov::render(report)),
    },
];

impl Format {
    /// A report replaces only an empty file, an earlier report of its format, or a file that is named like one. No
    /// list of a run's inputs could protect the headers, launchers and cases that the run does not read.
    fn destination(&self, path: &Path) -> Result<Destination> {
        let destination = Destination::of(path)?;
        let Destination::File(file) = &destination else { return Ok(destination) };
        let start = first_bytes(file)?;
        // A name proves nothing if the file has other names too, or if it is a case written in JSON.
        let is_named_like_one = || {
            let has_extension = self.extensions.iter().any(|usual| file.extension() == Some(usual.as_ref()));
            has_extension && !has_hard_links(file) && Case::load(file).is_err()
        };
        let earlier = FORMATS.iter().find(|format| start.starts_with(format.opening.as_bytes()));
        ensure!(
            start.is_empty() || earlier.map_or_else(is_named_like_one, |earlier| earlier.flag == self.flag),
            "--{0} would overwrite {1}, which is not an earlier --{0} report; name another file, or remove that one",
            self.flag,
            shown(file)
        );
        Ok(destination)
    }
}

/// The reports that the command line asks for. They are checked as it is parsed, so before anything runs.
pub struct Outputs {
    files: Vec<(&'static Format, PathBuf)>,
    annotations: bool,
    /// Whether the text shows every check of every case.
    pub ledger: bool,
}

impl Outputs {
    /// The file that a report's flag names.
    pub fn file(&self, flag: &str) -> Option<&Path> {
        self.files.iter().find(|(format, _)| format.flag == flag).map(|(_, path)| path.as_path())
    }

    /// Writes every report that can be written, and returns the first error. Each file is checked again, since the
    /// run may have put a snapshot or a counterexample there.
    pub fn write(&self, report: &Report) -> Result<()> {
        if self.annotations {
            let _ = std::io::stdout().write_all(annotations::render(report).as_bytes());
        }
        let written =
            self.files.iter().map(|(format, path)| format.destination(path)?.write(&(format.render)(report)?));
        Vec::from_iter(written).into_iter().collect()
    }

    fn check(&self) -> Result<()> {
        let journal = self.file("json").map(|json| Destination::of(json)?.journal()).transpose()?.flatten();
        let mut taken = Vec::from_iter(journal.map(|journal| ("json", journal)));
        for (format, path) in &self.files {
            let Destination::File(file) = format.destination(path)? else { continue };
            if let Some((other, _)) = taken.iter().find(|(_, taken)| is_same_file(taken, &file)) {
                bail!("--{other} and --{} would both write {}; give each a file of its own", format.flag, shown(&file));
            }
            taken.push((format.flag, file));
        }
        Ok(())
    }
}

impl Args for Outputs {
    fn augment_args(command: Command) -> Command {
        let flag = |name, help| Arg::new(name).long(name).help(help);
        let file =
            |format: &Format| flag(format.flag, format.help).value_name("FILE").value_parser(value_parser!(PathBuf));
        let switches = [
            flag("annotations", "Print the commands by which GitHub Actions marks each finding at its line"),
            flag("ledger", "Print every check that each case owed, and what became of it"),
        ];
        command.args(FORMATS.iter().map(file)).args(switches.map(|switch| switch.action(ArgAction::SetTrue)))
    }

    fn augment_args_for_update(command: Command) -> Command {
        Outputs::augment_args(command)
    }
}

impl FromArgMatches for Outputs {
    fn from_arg_matches(matches: &ArgMatches) -> Result<Outputs, clap::Error> {
        let files = FORMATS.iter().filter_map(|format| Some((format, matches.get_one(format.flag).cloned()?)));
        let outputs = Outputs {
            files: files.collect(),
            annotations: matches.get_flag("annotations"),
            ledger: matches.get_flag("ledger"),
        };
        outputs.check().map_err(|error| clap::Error::raw(ErrorKind::ValueValidation, format!("{error:#}")))?;
        Ok(outputs)
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), clap::Error> {
        Outputs::from_arg_matches(matches).map(|outputs| *self = outputs)
    }
}
