//! A virtual GPU: a CUDA driver that executes PTX on the CPU, and checks it as it goes.
//!
//! [`install`] puts it in the place of NVIDIA's driver, for the whole process. Ordinary CUDA host code then runs on it
//! unchanged, and [`take_findings`] tells what that code and its kernels did wrong.
//!
//! ```
//! use cudarc::driver::{CudaContext, LaunchConfig, PushKernelArg};
//! use kernelproof_vgpu as vgpu;
//!
//! vgpu::install(vgpu::Config::default())?;
//! let context = CudaContext::new(0)?;
//! let ptx = ".version 8.0 .target sm_80 .address_size 64
//!     .entry overrun(.param .u64 p) { .reg .b64 a; ld.param.u64 a, [p]; st.global.u32 [a+16], 1; }";
//! let overrun = context.load_module(ptx.into())?.load_function("overrun")?;
//! let stream = context.default_stream();
//! let mut four = stream.alloc_zeros::<u32>(4)?;
//! unsafe { stream.launch_builder(&overrun).arg(&mut four).launch(LaunchConfig::for_num_elems(1)) }?;
//!
//! assert!(stream.synchronize().is_err());
//! assert_eq!(vgpu::take_findings()[0].kind, vgpu::FindingKind::OutOfBounds);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! This crate is the driver. The kernels run on a machine from `kernelproof-machine`.

mod assembly;
mod clock;
mod config;
mod control;
mod driver;
mod elf;
mod forward;
pub mod image;
mod queue;
mod refusals;
#[doc(hidden)]
pub mod session;
mod stream_check;
mod target;

pub use assembly::{Assembler, AssemblyError, set_assembler};
pub use config::{Allocation, Buffer, Config, Contents, InstallError};
pub use control::*;
#[doc(hidden)]
pub use forward::libraries;
#[doc(hidden)]
pub use kernelproof_machine::isa;
pub use kernelproof_machine::{
    Arch, Coverage, FileCoverage, Finding, FindingKind, Limits, ParseArchError, Settings, Site, SourceLine, Stats,
    memory::{Generator, OutOfMemory},
};
