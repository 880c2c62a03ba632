//! Which devices a run uses.

use std::collections::btree_map::{BTreeMap, Entry};
use std::fmt;
use std::str::FromStr;
use std::sync::{LazyLock, Mutex, PoisonError};

use anyhow::{Context, Result, anyhow, ensure};
use kernelproof_vgpu::Arch;

use crate::base::device::DeviceInfo;
use crate::base::text::{count, join};
use crate::compile::{Compiler, note_driver};
use crate::pool::{Session, Spec};
use crate::preload;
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

/// The real GPUs. A driver that is installed and fails is an error, since a run that fell back to the virtual GPU would
/// pass without the hardware that it was meant for.
fn real_gpus() -> Result<Vec<Device>> {
    static GPUS: LazyLock<Result<Vec<DeviceInfo>, String>> = LazyLock::new(gpus);
    ensure!(
        !preload::is_in_this_process(),
        "cases cannot run inside `kernelproof exec`, since they bring their own devices"
    );
    let all = GPUS.as_ref().map_err(|problem| anyhow!("{problem}; `--device virtual` runs without the driver"))?;
    all.iter().for_each(|gpu| note_driver(gpu.driver_version));
    let peer = |ordinal: usize| (all.len() > 1).then(|| &all[(ordinal + 1) % all.len()]);
    Ok((0..).zip(all).map(|(ordinal, info)| Device::Gpu { ordinal, info: info.clone(), peer: peer(ordinal) }).collect())
}

/// `virtual_archs` are what `virtual` stands for, if the caller has a preference.
pub fn devices(choices: &[DeviceChoice], virtual_archs: &[u32]) -> Result<Vec<Device>> {
    let virtual_archs = if virtual_archs.is_empty() { &[DEFAULT_ARCH] } else { virtual_archs };
    let or_virtual = |cards: Vec<Device>, archs: &[u32]| match cards.is_empty() {
        true => archs.iter().copied().map(Device::Virtual).collect(),
        false => cards,
    };
    let mut devices = Vec::new();
    for choice in if choices.is_empty() { &[DeviceChoice::All] } else { choices } {
        let chosen = match *choice {
            DeviceChoice::Virtual(Some(arch)) => vec![Device::Virtual(arch)],
            DeviceChoice::Virtual(None) => or_virtual(Vec::new(), virtual_archs),
            DeviceChoice::All => or_virtual(real_gpus()?, virtual_archs),
            DeviceChoice::Arch(arch) => {
                or_virtual(real_gpus()?.into_iter().filter(|card| card.arch() == arch).collect(), &[arch])
            }
            DeviceChoice::Gpu(ordinal) => {
                let cards = real_gpus()?;
                ensure!(
                    !cards.is_empty(),
                    "there is no GPU: NVIDIA's driver is not installed, or no device is visible"
                );
                let one = |ordinal: usize| {
                    let visible = count(cards.len(), "device");
                    cards.get(ordinal..=ordinal).map(<[Device]>::to_vec).with_context(|| {
                        format!(
                            "there is no gpu:{ordinal}: {visible} visible, numbered from 0 after CUDA_VISIBLE_DEVICES"
                        )
                    })
                };
                ordinal.map_or_else(|| Ok(cards.clone()), one)?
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
    pub fn limits(&self) -> DeviceInfo {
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

    pub fn peer(&self) -> Option<&DeviceInfo> {
        if let Device::Gpu { peer, .. } = self { *peer } else { None }
    }

    /// Busy neighbours make every round trip to a GPU some twenty-five times slower, so processes take turns.
    pub fn take_turn(&self) -> Result<Option<std::fs::File>> {
        let lock = |uuid| crate::base::files::lock(&std::env::temp_dir().join(format!("kernelproof-{uuid}.lock")));
        self.uuid().map(lock).transpose()
    }

    /// What its driver says of it. For a virtual device that takes a worker, once in a process.
    pub fn info(&self) -> Result<DeviceInfo> {
        static VIRTUAL: Mutex<BTreeMap<u32, DeviceInfo>> = Mutex::new(BTreeMap::new());
        let mut session = Session::new(self.spec(self.virtual_model(), &[]), None, Compiler::Auto);
        Ok(match (self, VIRTUAL.lock().unwrap_or_else(PoisonError::into_inner).entry(self.arch())) {
            (Device::Gpu { info, .. }, _) => info.clone(),
            (_, Entry::Occupied(known)) => known.get().clone(),
            (_, Entry::Vacant(unknown)) => unknown.insert(session.device(0)?.clone()).clone(),
        })
    }

    /// A virtual machine whose first device is as like this one as can be, and whose second is of another architecture.
    pub(super) fn virtual_model(&self) -> Environment {
        Environment::Virtual(self.virtual_archs().into())
    }

    pub fn virtual_archs(&self) -> [u32; 2] {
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
        Spec { environment, visible: join(order.iter().filter_map(|position| both.get(*position)), ","), python: None }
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
