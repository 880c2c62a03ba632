//! `kernelproof export`: writes a counterexample as files that need no kernelproof.

use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use clap::Args;

use super::say;
use crate::base::files::{self, shown};
use crate::case::Case;
use crate::example::Example;
use crate::executor::{self, DeviceChoice};
use crate::export;
use crate::report::Exit;
use crate::store::counterexample::Counterexample;

#[derive(Args)]
pub struct Export {
    /// A counterexample, as a report names it
    file: PathBuf,
    /// Where to write [default: the case's name and the counterexample's]
    #[arg(long, value_name = "FOLDER")]
    out: Option<PathBuf>,
    /// The device whose limits the case's expressions read [default: the counterexample's, or else the virtual one]
    #[arg(long)]
    device: Option<DeviceChoice>,
}

impl Export {
    pub fn run(self) -> Result<Exit> {
        let saved = Counterexample::read(&self.file)?;
        let mut case = Case::load(&saved.find_case(&self.file)?)?;
        saved.set.iter().try_for_each(|(name, value)| case.pin(name, value).map(drop))?;
        let found_on = saved.device.parse().ok().filter(|device| executor::devices(&[*device], &[]).is_ok());
        let choice = self.device.or(found_on).unwrap_or(DeviceChoice::Virtual(None));
        let info = executor::devices(&[choice], &[])?.first().context("there is no device")?.info()?;
        let example = Example::new(&case, &info, &saved.recipe).with_context(|| shown(&self.file))?;

        let stem = |path: &std::path::Path| path.file_stem().unwrap_or_default().to_string_lossy().into_owned();
        let folder = self.out.unwrap_or_else(|| format!("{}-{}", stem(&case.origin.path), stem(&self.file)).into());
        let exports = [
            (folder.join("tensors.safetensors"), export::tensors(&example, &saved.finding)),
            (folder.join("reproduce.cu"), export::program(&example, &saved.finding).map(String::into_bytes)),
        ];
        for (path, contents) in &exports {
            let differs = contents.as_ref().is_ok_and(|new| std::fs::read(path).is_ok_and(|old| old != *new));
            ensure!(!differs, "{} exists, with other contents; remove it, or choose another --out", shown(path));
        }
        for (path, contents) in &exports {
            match contents {
                Ok(contents) => files::replace(path, contents).map(|()| say(format!("wrote {}", shown(path))))?,
                Err(why) => say(format!("did not write {}: {why:#}", shown(path))),
            }
        }
        ensure!(exports.iter().any(|(_, contents)| contents.is_ok()), "nothing could be exported");
        Ok(Exit::NothingFound)
    }
}
