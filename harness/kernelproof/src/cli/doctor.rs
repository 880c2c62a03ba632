//! `kernelproof doctor`: tries each thing that a run depends on.

use anyhow::Result;

use super::say;
use crate::base::check::Tool;
use crate::base::files::cache_folder;
use crate::base::text::bytes;
use crate::compile::{Builder, Compiler, Target};
use crate::executor::{Device, DeviceChoice, devices, sanitizer_problem};
use crate::pool::sanitizer_path;
use crate::report::Exit;
use crate::worker::support_unit;

/// The status is 2 only if a run with no flags could not be done.
pub fn run() -> Result<Exit> {
    let line = |subject: &str, state: String| say(format!("{subject:<12}{}", state.replace('\n', "\n            ")));
    let chosen = devices(&[DeviceChoice::All], &[]);
    let gpus = Vec::from_iter(chosen.iter().flatten().filter(|device| device.uuid().is_some()).cloned());
    match &chosen {
        Err(error) => line("gpu", format!("{error:#}")),
        Ok(_) if gpus.is_empty() => {
            let advice = "Cases run on the virtual GPU. For a real one, check `nvidia-smi` and CUDA_VISIBLE_DEVICES.";
            line(
                "gpu",
                format!("there is no GPU: NVIDIA's driver is not installed, or no device is visible\n{advice}"),
            );
        }
        Ok(_) => {}
    }
    for gpu in &gpus {
        let Device::Gpu { info, .. } = gpu else { continue };
        let (major, minor) = (info.driver_version / 1000, info.driver_version % 1000 / 10);
        line(
            &gpu.to_string(),
            format!(
                "{}, sm_{}, {}, driver for CUDA {major}.{minor}, {}",
                info.name,
                info.arch,
                bytes(info.memory),
                info.uuid
            ),
        );
    }

    let arch = gpus.first().map_or(90, Device::arch);
    let started = Device::Virtual(90).info();
    line("virtual", started.as_ref().map_or_else(|error| format!("{error:#}"), |_| "works".into()));

    let driver_version = gpus.first().map_or(i32::MAX, |gpu| gpu.limits().driver_version);
    let target = Target { arch, driver_version, is_virtual: gpus.is_empty() };
    let built = Builder::new(Compiler::Auto, Vec::new())
        .compile(support_unit(), target)
        .and_then(|_| Compiler::Auto.toolkit(arch));
    line(
        "compiler",
        match &built {
            Ok(toolkit) => format!("NVRTC {} builds for sm_{arch} ({})", toolkit.version, toolkit.library.display()),
            Err(error) => format!("{error:#}\nSet CUDA_HOME to a CUDA toolkit, or let pip install NVIDIA's wheels."),
        },
    );

    match sanitizer_path() {
        _ if gpus.is_empty() => line("sanitizer", "not needed: the virtual GPU has its own checkers".into()),
        Err(error) => line(
            "sanitizer",
            format!(
                "{error}\nInstall the CUDA toolkit, or set KERNELPROOF_COMPUTE_SANITIZER. Until then its checks are listed as not run."
            ),
        ),
        Ok(path) => {
            line("sanitizer", path.display().to_string());
            for (gpu, tool) in gpus.iter().flat_map(|gpu| Tool::ALL.map(|tool| (gpu, tool))) {
                let advice = "Some containers and virtual machines refuse it; `--device virtual` has the same checks.";
                let state = sanitizer_problem(gpu, tool, &Compiler::Auto)
                    .map_or(format!("reports a planted fault on {gpu}"), |problem| {
                        format!("does not work on {gpu}: {problem}\n{advice}")
                    });
                line(&tool.to_string(), state);
            }
        }
    }
    line("cache", cache_folder().display().to_string());
    Ok(if built.is_ok() && started.is_ok() && chosen.is_ok() { Exit::NothingFound } else { Exit::NotDone })
}
