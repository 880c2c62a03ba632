//! A GPU as a plain value: memory, an executor of PTX, and checkers that observe what the executor does.
//!
//! It knows no CUDA API and has no global state, so a process may have any number of machines. `kernelproof-vgpu` puts
//! a CUDA driver on top of one, and is the crate to depend on: this crate's interface may change in any release.
//!
//! ```
//! use kernelproof_machine::{Arch, FindingKind, Geometry, LaunchRequest, Machine, memory::Owner};
//!
//! let mut machine = Machine::new(1, 1 << 30);
//! let ptx = ".version 8.0 .target sm_80 .address_size 64
//!     .entry overrun(.param .u64 p) { .reg .b64 a; ld.param.u64 a, [p]; st.global.u32 [a+16], 1; }";
//! let kernel = machine.load(ptx, 0, 0)?.kernel("overrun").unwrap();
//! let four = machine.memory.allocate(Owner::named("four", 0), 16, 0, None)?;
//!
//! let (geometry, params) = (Geometry { grid: [1; 3], block: [1; 3] }, vec![four.to_le_bytes().to_vec()]);
//! let effects = machine.launch(LaunchRequest::new(kernel.into(), geometry, params, Arch(80).limits().unwrap()));
//! assert!(effects.fault.is_some());
//! assert_eq!(machine.findings.take()[0].kind, FindingKind::OutOfBounds);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! The manual's page `virtual-gpu-code.md` maps the modules.

mod arch;
mod check;
mod coverage;
mod event;
mod exec;
mod finding;
pub mod isa;
mod lanes;
mod launch;
mod machine;
pub mod memory;
mod overlap;
mod program;
mod settings;
mod state;
pub mod tensor_map;
pub mod texture;
mod unused_loads;

pub use arch::{Arch, Limits, ParseArchError};
pub use coverage::{Coverage, FileCoverage, LaunchedKernels, Tally};
pub use finding::{Bytes, Fault, Finding, FindingKind, Findings, Site, SourceLine};
pub use launch::{AccessRule, Geometry, LaunchRequest};
pub use machine::{Effects, FinishedJob, Job, LoadError, Machine, Managed};
pub use overlap::InFlight;
pub use program::{ClusterBounds, Kernel, Module, Param, plain_name};
pub use settings::{Settings, Stats};
