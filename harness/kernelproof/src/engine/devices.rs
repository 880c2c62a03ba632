//! Which devices a run uses.

use std::collections::HashMap;
use std::fmt;
use std::str::FromStr;
use std::sync::{LazyLock, Mutex, PoisonError};

use anyhow::{Result, anyhow, bail};
use kernelproof_vgpu::Arch;

use crate::base::check::Tool;
use crate::base::device::DeviceInfo;
use crate::base::text::{count, join};
use crate::pool::{Session, Spec};
use crate::worker::gpus;
use crate::worker::protocol::Environment;

const DEFAULT_ARCH: u32 = 90;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DeviceChoice {
    All,
    Gpu(Option<usize>),
    Virtual(Option<u32>),
    /// The cards of an architecture, or else the virtual GPU as one.
    Arch(u32),
}

impl FromStr for DeviceChoice {
    type Err = String;

    fn from_str(text: &str) -> Result<DeviceChoice, String> {
        let modelled = |arch: &str| match arch.parse::<Arch>().ok().filter(|arch| Arch::all().contains(arch)) {
            Some(arch) => Ok(arch.0),
            None => Err(format!("the virtual GPU can be {}", join(Arch::all(), ", "))),
        };
        match text.split_once(':').unwrap_or((text, "")) {
            ("all", "") => Ok(DeviceChoice::All),
            ("gpu", "") => Ok(DeviceChoice::Gpu(None)),
            ("virtual", "") => Ok(DeviceChoice::Virtual(None)),
            ("gpu", ordinal) => {
                ordinal.parse().map(|n| DeviceChoice::Gpu(Some(n))).map_err(|_| "expected gpu:N, with N from 0".into())
            }
            ("virtual", arch) => modelled(arch).map(|arch| DeviceChoice::Virtual(Some(arch))),
            (arch, "") if arch.starts_with("sm_") => modelled(arch).map(DeviceChoice::Arch),
            _ => Err("expected all, gpu, gpu:N, virtual, virtual:sm_XX or sm_XX".into()),
        }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub enum Device {
    /// With another GPU, if there is one, for the promises that need two.
    Gpu {
        ordinal: usize,
        info: DeviceInfo,
        peer: Option<&'static DeviceInfo>,
    },
    Virtual(u32),
}

/// `virtual_archs` are what `virtual` stands for, if the caller has a preference.
pub fn devices(choices: &[DeviceChoice], virtual_archs: &[u32]) -> Result<Vec<Device>> {
    static GPUS: LazyLock<Result<Vec<DeviceInfo>, String>> = LazyLock::new(gpus);
    let real = || -> Vec<Device> {
        let all = GPUS.as_deref().unwrap_or_default();
        let peer = |ordinal: usize| (all.len() > 1).then(|| &all[(ordinal + 1) % all.len()]);
        all.iter()
            .enumerate()
            .map(|(ordinal, info)| Device::Gpu { ordinal, info: info.clone(), peer: peer(ordinal) })
            .collect()
    };
    let stand_ins = || {
        if virtual_archs.is_empty() { &[DEFAULT_ARCH] } else { virtual_archs }
            .iter()
            .copied()
            .map(Device::Virtual)
            .collect()
    };
    let mut devices = Vec::new();
    for choice in if choices.is_empty() { &[DeviceChoice::All] } else { choices } {
        let chosen: Vec<Device> = match *choice {
            DeviceChoice::Virtual(Some(arch)) => vec![Device::Virtual(arch)],
            DeviceChoice::Virtual(None) => stand_ins(),
            DeviceChoice::Arch(arch) => {
                let cards: Vec<Device> = real().into_iter().filter(|card| card.arch() == arch).collect();
                if cards.is_empty() { vec![Device::Virtual(arch)] } else { cards }
            }
            DeviceChoice::All if real().is_empty() => stand_ins(),
            DeviceChoice::Gpu(_) if real().is_empty() => {
                bail!("there is no GPU: {}", GPUS.as_ref().err().map_or("none is visible", String::as_str))
            }
            DeviceChoice::All | DeviceChoice::Gpu(None) => real(),
            DeviceChoice::Gpu(Some(ordinal)) => {
                let missing = || {
                    anyhow!(
                        "there is no gpu:{ordinal}: {} visible, numbered from 0 after CUDA_VISIBLE_DEVICES",
                        count(real().len(), "device")
                    )
                };
                vec![real().into_iter().nth(ordinal).ok_or_else(missing)?]
            }
        };
        devices.extend(Vec::from_iter(chosen.into_iter().filter(|device| !devices.contains(device))));
    }
    Ok(devices)
}

impl Device {
    pub fn arch(&self) -> u32 {
        match self {
            Device::Gpu { info, .. } => info.arch,
            Device::Virtual(arch) => *arch,
        }
    }

    /// What expressions can read of it, known without starting a worker.
    pub(super) fn limits(&self) -> DeviceInfo {
        match (self, Arch(self.arch()).limits()) {
            (Device::Gpu { info, .. }, _) => info.clone(),
            (_, None) => DeviceInfo { arch: self.arch(), ..DeviceInfo::default() },
            (_, Some(limits)) => DeviceInfo {
                arch: self.arch(),
                sm_count: limits.multiprocessors.into(),
                max_threads: limits.threads_per_block.into(),
                max_grid: limits.grid.map(i64::from),
                max_shared: limits.shared_per_block.into(),
                max_shared_optin: limits.shared_per_block_opt_in.into(),
                ..DeviceInfo::default()
            },
        }
    }

    /// `None` for a virtual device.
    pub fn uuid(&self) -> Option<&str> {
        if let Device::Gpu { info, .. } = self { Some(&info.uuid) } else { None }
    }

    pub(super) fn peer(&self) -> Option<&DeviceInfo> {
        if let Device::Gpu { peer, .. } = self { *peer } else { None }
    }

    /// Busy neighbours make every round trip to a GPU some twenty-five times slower, so processes take turns.
    pub fn take_turn(&self) -> Result<Option<std::fs::File>> {
        let lock = |uuid| crate::base::files::lock(&std::env::temp_dir().join(format!("kernelproof-{uuid}.lock")));
        self.uuid().map(lock).transpose()
    }

    /// What its driver says of it. For a virtual device that takes a worker.
    pub fn info(&self) -> Result<DeviceInfo> {
        match self {
            Device::Gpu { info, .. } => Ok(info.clone()),
            Device::Virtual(_) => Session::new(self.spec(self.twin(), &[]), None).device(0).cloned(),
        }
    }

    /// A virtual machine whose first device is as like this one as can be, and whose second is of another architecture.
    pub(super) fn twin(&self) -> Environment {
        Environment::Virtual(self.twin_archs().into())
    }

    pub(super) fn twin_archs(&self) -> [u32; 2] {
        let modelled = Arch::all().into_iter().rfind(|arch| arch.0 <= self.arch()).map_or(DEFAULT_ARCH, |arch| arch.0);
        [modelled, if modelled == 80 { 90 } else { 80 }]
    }

    /// A worker that sees this device first and one other, or those of the two that `order` lists.
    pub(super) fn spec(&self, environment: Environment, order: &[usize]) -> Spec {
        let both: Vec<&str> = match self {
            Device::Gpu { info, peer, .. } if !environment.is_virtual() => {
                [info].into_iter().chain(*peer).map(|gpu| gpu.uuid.as_str()).collect()
            }
            _ => vec!["0", "1"],
        };
        let order = if order.is_empty() { &[0, 1] } else { order };
        Spec { environment, visible: join(order.iter().filter_map(|position| both.get(*position)), ",") }
    }
}

impl fmt::Display for Device {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Device::Gpu { ordinal, .. } => write!(f, "gpu:{ordinal}"),
            Device::Virtual(arch) => write!(f, "virtual:sm_{arch}"),
        }
    }
}

/// Why a tool cannot be trusted on a GPU. It is tried once.
pub fn sanitizer_problem(device: &Device, tool: Tool) -> Option<String> {
    static KNOWN: LazyLock<Mutex<HashMap<Spec, Option<String>>>> = LazyLock::new(Mutex::default);
    let spec = device.spec(Environment::Sanitizer(tool), &[]);
    let known = || KNOWN.lock().unwrap_or_else(PoisonError::into_inner);
    let earlier = known().get(&spec).cloned();
    earlier.unwrap_or_else(|| {
        let problem = Session::new(spec.clone(), None).devices().err().map(|error| format!("{error:#}"));
        known().insert(spec, problem.clone());
        problem
    })
}
