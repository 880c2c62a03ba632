//! `kernelproof serves`: which architectures can run an image.

use std::collections::BTreeSet;
use std::path::PathBuf;

use anyhow::{Context, Result};
use clap::Args;
use kernelproof_vgpu::{Arch, image};
use object::{Object, ObjectSection};

use super::say;
use crate::base::files::shown;
use crate::base::text::join;
use crate::report::Exit;

#[derive(Args)]
pub struct Serves {
    /// PTX, a cubin or a fatbin; or a shared library, object file or program that nvcc built
    image: PathBuf,
    /// The architectures that it must serve, with commas
    #[arg(long = "arch", value_name = "sm_XX", value_delimiter = ',', required = true)]
    archs: Vec<Arch>,
    /// The oldest driver that it must serve, as a CUDA version such as 12.4 [default: any that is new enough]
    #[arg(long, value_name = "VERSION", value_parser = driver_version)]
    driver: Option<i32>,
}

fn driver_version(text: &str) -> Result<i32, String> {
    let (major, minor) = text.split_once('.').unwrap_or((text, "0"));
    match (major.parse::<i32>(), minor.parse::<i32>()) {
        (Ok(major @ 1..100), Ok(minor @ 0..100)) => Ok(major * 1000 + minor * 10),
        _ => Err("expected a CUDA version such as 12.4".into()),
    }
}

impl Serves {
    pub fn run(self) -> Result<Exit> {
        let bytes = std::fs::read(&self.image).with_context(|| shown(&self.image))?;
        let images = images_in(&bytes).with_context(|| shown(&self.image))?;
        let mut exit = Exit::NothingFound;
        for arch in self.archs {
            let verdicts = images.iter().map(|codes| image::serves(codes, arch, self.driver.unwrap_or(i32::MAX)));
            let (mut served_by, mut refusals) = (BTreeSet::new(), Vec::new());
            verdicts.for_each(|verdict| {
                verdict.map_or_else(|why| refusals.push(why), |code| _ = served_by.insert(describe(code)))
            });
            say(match refusals.first() {
                None => format!("{:<7} yes  {}", arch.to_string(), join(served_by, "; ")),
                Some(why) => {
                    exit = Exit::Findings;
                    let share =
                        (images.len() > 1).then(|| format!("{} of its {} images: ", refusals.len(), images.len()));
                    format!("{:<7} NO   {}{why}", arch.to_string(), share.unwrap_or_default())
                }
            });
        }
        Ok(exit)
    }
}

fn describe(code: &image::Code) -> String {
    match code.ptx {
        Some(_) => format!("PTX for {}, which the driver compiles at first use", code.target()),
        None => format!("machine code for {}", code.target()),
    }
}

/// A file for the host has one fatbin for each source that nvcc built, and any of them may be needed.
fn images_in(bytes: &[u8]) -> Result<Vec<Vec<image::Code>>> {
    anyhow::ensure!(!bytes.starts_with(b"!<arch>"), "it is an archive; give its object files, which `ar x` extracts");
    let file = object::File::parse(bytes).ok();
    let section =
        [".nv_fatbin", "__nv_relfatbin"].iter().find_map(|name| file.as_ref()?.section_by_name(name)?.data().ok());
    let images = section.map_or(Ok(vec![bytes]), image::split_fatbins)?;
    anyhow::ensure!(!images.is_empty(), "it holds no device code");
    Ok(images.into_iter().map(image::contents).collect::<Result<_, _>>()?)
}
