//! A conformance and regression harness for CUDA kernels.
//!
//! A case file says which inputs are legal for a kernel. kernelproof generates such inputs, runs the kernel on every
//! visible GPU (or on its virtual one), and gives back the smallest input that breaks it, with the source line.
//!
//! Most cases need no Rust, and run with the `kernelproof` command. This library is for launchers and references
//! written in Rust, and for running cases under `cargo test`; start at [`Suite`].
//!
//! # A complete example
//!
//! In `Cargo.toml`:
//!
//! ```toml
//! [dev-dependencies]
//! kernelproof = { path = "CHECKOUT/harness/kernelproof" }  # or { git = "URL" }
//!
//! [[test]]
//! name = "conformance"
//! harness = false
//!
//! # Unoptimised, the virtual GPU is some fifty times slower.
//! [profile.dev.package]
//! kernelproof-machine.opt-level = 3
//! kernelproof-vgpu.opt-level = 3
//! ```
//!
//! In `tests/conformance.rs`:
//!
//! ```no_run
//! use kernelproof::cudarc::driver::{LaunchConfig, PushKernelArg};
//! use kernelproof::{Call, Host, Result, Suite};
//!
//! fn launch(call: &Call) -> Result {
//!     let kernel = call.cached(|context, image| Ok(context.load_module(image)?.load_function("scale")?))?;
//!     let (x, mut y) = (call.tensor("x")?.slice::<f32>()?, call.tensor("y")?.slice::<f32>()?);
//!     let (factor, n) = (call.var::<f32>("factor")?, call.var::<u32>("n")?);
//!     if n > 0 {
//!         let mut launch = call.stream().launch_builder(&kernel);
//!         launch.arg(&*x).arg(&mut *y).arg(&factor).arg(&n);
//!         // SAFETY: the arguments are those of `scale`, and both tensors hold `n` elements.
//!         unsafe { launch.launch(LaunchConfig::for_num_elems(n)) }?;
//!     }
//!     Ok(())
//! }
//!
//! fn reference(host: &mut Host) -> Result {
//!     let factor = host.var::<f64>("factor")?;
//!     let y = host.values("x")?.iter().map(|x| x * factor).collect();
//!     host.set("y", y)
//! }
//!
//! fn main() -> std::process::ExitCode {
//!     Suite::new().launcher("scale", launch).reference("scale", reference).test("cases")
//! }
//! ```
//!
//! In `cases/scale.yaml`, beside a `scale.cu` with the kernel:
//!
//! ```yaml
//! source: scale.cu   # extern "C" __global__ void scale(const float* x, float* y, float factor, unsigned n)
//! vars:
//!   n: 0..=1_000_000
//!   factor: -4.0..=4.0
//! args:
//!   x: {dtype: f32, shape: [n]}
//!   y: {dtype: f32, shape: [n], role: out}
//! launch: {rust: scale}
//! reference: {rust: scale}
//! ```
//!
//! `cargo test` then has one test for each case and device.
#![warn(missing_docs)]

// Each stage imports only those before it.
mod base;

mod ledger;

mod expr;

mod case;

mod example;

mod compile;
mod generate;

mod preload;

mod worker;

mod pool;
mod store;

mod executor;

mod engine;

mod gate;

mod export;
mod report;

mod exec;
mod sweep;

mod suite;

mod cli;

pub use base::dtype::DType;
/// The version of cudarc whose types launchers are given.
pub use cudarc;
pub use suite::Suite;
pub use worker::{Call, FromVar, Host, Result, Slice, Tensor, View};
