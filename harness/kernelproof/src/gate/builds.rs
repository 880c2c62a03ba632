//! What the compiler alone can tell: architectures that are lost, and registers that now spill.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use anyhow::Result;
use kernelproof_vgpu::Arch;
use regex::Regex;

use super::{Concern, Review};
use crate::base::device::DeviceInfo;
use crate::base::text::join;
use crate::case::{Case, Launcher};
use crate::compile::{Builder, Program, Target};
use crate::engine::Revisions;
use crate::example::Example;
use crate::executor::{Backend, Workers};

/// One for each step in what the instruction set or shared memory offers.
const ARCHS: [u32; 10] = [50, 60, 70, 75, 80, 86, 89, 90, 100, 120];

/// `workers` are the old revision's and the new one's, and `examples` are one for each build.
pub fn compare(revisions: &Revisions, workers: &[Workers; 2], examples: &[Example], review: &mut Review) -> Result<()> {
    let (old, new) = (revisions.old.case, revisions.new.case);
    let [was, is] = [(old, &workers[0]), (new, &workers[1])].map(|(case, workers)| {
        (&case.origin.text, case.source.as_ref().map(|source| workers.builder().fingerprint(source)))
    });
    let is_unchanged = was == is && review.comparison.as_ref().is_some_and(|counts| counts.same + counts.close == 0);
    if new.source.is_none() || is_unchanged {
        return Ok(());
    }
    if [old, new].iter().any(|case| matches!(case.launch, Launcher::Cpp(_) | Launcher::Python { .. })) {
        review.notes.push("architectures and spills are not compared for a C++ or Python launcher".into());
        return Ok(());
    }
    let info = revisions.new.info;
    let (mut lost, mut untried) = (BTreeMap::new(), Vec::new());
    for arch in ARCHS {
        // Looking for a lost architecture is no reason to download a compiler.
        if !workers[1].builder().has_compiler_for(arch) {
            untried.push(format!("sm_{arch}"));
            continue;
        }
        let device = modelled(info, arch);
        let is_lost = |example: &Example| {
            let why = obstacle(&mut workers[1].builder(), new, &device, example)?;
            obstacle(&mut workers[0].builder(), old, &device, example).is_none().then_some(why)
        };
        lost.extend(examples.iter().find_map(is_lost).map(|why| (arch, why)));
    }
    if let Some(why) = lost.values().next_back() {
        let archs = join(lost.keys().map(|arch| format!("sm_{arch}")), ", ");
        review.raise(Concern::Architecture, format!("it no longer runs on {archs}: {why}"));
    }
    if !untried.is_empty() {
        review.notes.push(format!("not tried on {}: no compiler here builds for those", untried.join(", ")));
    }

    for example in examples {
        let old_example = revisions.in_old_case(example)?;
        let was = spills(&old_example, &workers[0].program(&old_example)?.unwrap_or_default());
        for (kernel, bytes) in spills(example, &workers[1].program(example)?.unwrap_or_default()) {
            // A kernel with a new name is held to the worst of the old ones.
            let before = was.get(&kernel).or(was.values().max()).copied().unwrap_or(0);
            if bytes > before {
                let message =
                    format!("`{kernel}` spills {bytes} bytes of registers on sm_{}, up from {before}", info.arch);
                review.raise(Concern::Spill, message);
            }
        }
    }
    Ok(())
}

/// `device`, as if it were of another architecture.
fn modelled(device: &DeviceInfo, arch: u32) -> DeviceInfo {
    let shared = Arch(arch).limits().map_or(device.max_shared_optin, |limits| limits.shared_per_block_opt_in.into());
    DeviceInfo { arch, driver_version: i32::MAX, max_shared_optin: shared, ..device.clone() }
}

/// Why a revision cannot run an example on a device.
fn obstacle(builder: &mut Builder, case: &Case, device: &DeviceInfo, example: &Example) -> Option<String> {
    let mut recipe = crate::case::recipe::Recipe::of(example.recipe.vars.clone(), 0);
    recipe.vars.retain(|name, _| case.var(name).is_some());
    let example = match Example::new(case, device, &recipe) {
        Ok(example) => example,
        Err(why) => return Some(why.to_string()),
    };
    match builder.program(&example, Target::new(device, false)) {
        Ok(program) => program?.unfit.clone().or_else(|| example.launch.iter().find_map(|step| step.refusal(device))),
        Err(error) => {
            let log = format!("{error:#}");
            Some(log.lines().find(|line| line.contains("error")).unwrap_or(&log).trim().to_owned())
        }
    }
}

/// The bytes that each kernel under test stores to make room in its registers, as ptxas counts them.
fn spills(example: &Example, program: &Program) -> BTreeMap<String, u64> {
    static ACCOUNT: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r"Function properties for (\S+)\s[^\n]*?(\d+) bytes spill stores").expect("a valid pattern")
    });
    let named = |symbol: &str| match program.kernels.iter().find(|(_, kernel)| kernel.symbol == symbol) {
        Some((name, _)) => example.launch.iter().any(|step| step.callee == *name).then(|| name.clone()),
        // Only a Rust launcher knows which of the others it uses.
        None => matches!(example.case.launch, Launcher::Rust { .. }).then(|| symbol.to_owned()),
    };
    ACCOUNT.captures_iter(&program.log).filter_map(|found| Some((named(&found[1])?, found[2].parse().ok()?))).collect()
}
