//! The devices of a worker, and memory on them. Here alone the three environments differ.

mod batched_copy;
mod buffer;
mod data;
mod guard_pages;
pub mod heap;
mod inspect;
mod query;
mod scale;
mod spares;
mod staged;
mod support;
mod virtual_gpu;

use std::cell::{OnceCell, RefCell};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use anyhow::{Context, Result};
use cudarc::driver::sys::CUresult;
use cudarc::driver::{CudaContext, CudaStream, DriverError};

pub use buffer::Buffer;
pub use data::{Data, Written};
pub use query::gpus;
pub use scale::Scale;
pub use staged::{Purpose, StagedTensors};
pub use support::{Closeness, support_unit};

use super::protocol::{Environment, Stop};
use crate::base::device::DeviceInfo;
use crate::base::finding::{Finding, Kind};
use crate::compile::Program;
use crate::expr::Invalid;

pub struct Machine {
    pub environment: Environment,
    /// Of every visible device.
    pub infos: Vec<DeviceInfo>,
    devices: Vec<OnceCell<Device>>,
    support: OnceCell<support::Support>,
    /// What the launcher still holds from the calls that it has completed.
    held: RefCell<Vec<kernelproof_vgpu::Allocation>>,
    batched_copy: RefCell<Option<batched_copy::BatchedCopy>>,
}

pub struct Device {
    pub context: Arc<CudaContext>,
    /// Non-blocking, so that work on the default stream is not ordered with it.
    pub stream: Arc<CudaStream>,
    guard_pages: RefCell<guard_pages::Pool>,
    spares: RefCell<spares::Spares>,
}

/// What became of the work given to the devices.
#[derive(Default)]
pub struct Settled {
    pub findings: Vec<Finding>,
    /// Those of the findings that are calls which the virtual driver refused with an error code.
    pub refusals: Vec<Finding>,
    /// Loads that returned an older value, as the memory model allows. They are no findings, but may explain one.
    pub stale_reads: Vec<Finding>,
    pub stop: Option<Stop>,
    /// Whether the work was broken off, so that its results mean nothing.
    pub failed: bool,
    /// Whether the virtual GPU ran only some of the blocks.
    pub partial: bool,
    /// By file, the lines that only kernels in clusters have.
    pub cluster_lines: Vec<(String, Vec<u32>)>,
    pub instructions: u64,
    /// Known on the virtual GPU only.
    pub launches: Option<u64>,
    pub allocations: u64,
    /// The most bytes that one allocation asked for, whether or not it got them.
    pub largest_allocation: u64,
    /// What the CPU ran in the place of a GPU library's kernels: the library, and the call or operator.
    pub stand_ins: Vec<(String, String)>,
}

impl Machine {
    pub fn start(environment: Environment) -> Result<Machine> {
        Machine::install(&environment)?;
        let infos = gpus().map_err(anyhow::Error::msg)?;
        anyhow::ensure!(!infos.is_empty(), "the worker sees no device");
        let devices = infos.iter().map(|_| OnceCell::new()).collect();
        let machine = Machine {
            environment,
            infos,
            devices,
            support: OnceCell::new(),
            held: RefCell::default(),
            batched_copy: RefCell::default(),
        };
        machine.device(0)?;
        Ok(machine)
    }

    /// Gives the process its driver, without starting that. A worker that was forked has it already.
    pub fn install(environment: &Environment) -> Result<()> {
        static IS_INSTALLED: AtomicBool = AtomicBool::new(false);
        match environment {
            Environment::Virtual(archs) if !IS_INSTALLED.swap(true, Relaxed) => virtual_gpu::install(archs),
            _ => Ok(()),
        }
    }

    pub fn is_virtual(&self) -> bool {
        self.environment.is_virtual()
    }

    /// The device of this ordinal, made current.
    pub fn device(&self, ordinal: usize) -> Result<&Device, Stop> {
        let missing = || Stop::Error(format!("there is no device {ordinal}: {} are visible", self.infos.len()));
        let cell = self.devices.get(ordinal).ok_or_else(missing)?;
        let device = match cell.get() {
            Some(device) => device,
            None => {
                let context = CudaContext::new(ordinal)?;
                let stream = context.new_stream()?;
                cell.get_or_init(|| Device {
                    context,
                    stream,
                    guard_pages: RefCell::default(),
                    spares: RefCell::default(),
                })
            }
        };
        device.context.bind_to_thread()?;
        Ok(device)
    }

    /// Waits for every device that has been used, and gives the first error.
    pub fn synchronize(&self) -> Result<(), DriverError> {
        self.devices
            .iter()
            .filter_map(OnceCell::get)
            .map(|device| device.context.synchronize())
            .fold(Ok(()), Result::and)
    }

    /// Frees the memory that waits to be used again, if a sanitizer would take an access to it for a legal one.
    fn free_spares(&self) -> Result<(), DriverError> {
        let watched = matches!(self.environment, Environment::Sanitizer(_));
        for device in self.devices.iter().filter_map(OnceCell::get).filter(|_| watched) {
            device.context.bind_to_thread()?;
            device.spares.borrow_mut().free();
        }
        Ok(())
    }

    /// Waits for the work in progress. `what` names it, should the driver be the only witness of a fault.
    pub fn settle(&self, what: &str) -> Settled {
        let error = self.synchronize().err();
        let mut settled = if self.is_virtual() { virtual_gpu::settle() } else { Settled::default() };
        settled.failed |= error.is_some();
        if let Some(error) = error.filter(|_| settled.findings.is_empty() && settled.stop.is_none()) {
            settled.findings.push(Finding::new(kind_of(error), format!("{what} ended in {}", describe(error))));
        }
        if settled.failed && self.is_virtual() {
            // cudarc keeps the errors of its destructors for the next call.
            self.devices.iter().filter_map(OnceCell::get).for_each(|device| _ = device.context.check_err());
        }
        settled
    }

    pub fn load_support(&self, program: &Program) -> Result<()> {
        let support =
            support::Support::load(self.device(0)?, program).context("cannot load the harness's own kernels")?;
        self.support.get_or_init(|| support);
        self.batched_copy.replace(batched_copy::BatchedCopy::new(&self.environment)?);
        Ok(())
    }

    pub fn support(&self) -> Result<&support::Support, Stop> {
        self.support.get().ok_or_else(|| Stop::Error("the harness's own kernels are not loaded".into()))
    }

    pub fn plant_fault(&self) -> Result<()> {
        let Environment::Sanitizer(tool) = self.environment else { anyhow::bail!("there is no sanitizer to prove") };
        Ok(self.support()?.canary(tool)?)
    }
}

/// `CUDA_ERROR_ILLEGAL_ADDRESS (an illegal memory access was encountered)`
pub fn describe(error: DriverError) -> String {
    format!("{:?} ({})", error.0, error.error_string().map_or("no description".into(), |text| text.to_string_lossy()))
}

pub fn kind_of(error: DriverError) -> Kind {
    match error.0 {
        CUresult::CUDA_ERROR_ILLEGAL_ADDRESS | CUresult::CUDA_ERROR_INVALID_ADDRESS_SPACE => Kind::OutOfBounds,
        CUresult::CUDA_ERROR_MISALIGNED_ADDRESS => Kind::Misaligned,
        CUresult::CUDA_ERROR_ASSERT | CUresult::CUDA_ERROR_LAUNCH_FAILED | CUresult::CUDA_ERROR_ILLEGAL_INSTRUCTION => {
            Kind::Trap
        }
        CUresult::CUDA_ERROR_HARDWARE_STACK_ERROR | CUresult::CUDA_ERROR_INVALID_PC => Kind::Crash,
        CUresult::CUDA_ERROR_LAUNCH_TIMEOUT => Kind::Timeout,
        CUresult::CUDA_ERROR_NO_BINARY_FOR_GPU | CUresult::CUDA_ERROR_UNSUPPORTED_PTX_VERSION => Kind::NoImage,
        _ => Kind::Launch,
    }
}

impl From<DriverError> for Stop {
    fn from(error: DriverError) -> Stop {
        match error.0 {
            CUresult::CUDA_ERROR_OUT_OF_MEMORY => Stop::TooLarge,
            _ => Stop::Error(format!("the harness's own use of the device ended in {}", describe(error))),
        }
    }
}

impl From<Invalid> for Stop {
    fn from(invalid: Invalid) -> Stop {
        Stop::Error(invalid.to_string())
    }
}
