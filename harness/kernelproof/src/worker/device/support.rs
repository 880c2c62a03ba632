//! Launches the harness's own kernels, in `support.cu`, on a worker's first device.

use std::sync::Arc;

use cudarc::driver::{CudaFunction, CudaModule, CudaStream, DevicePtr, LaunchConfig, PushKernelArg};
use cudarc::nvrtc::Ptx;

use super::spares::Allocation;
use super::{Buffer, Device};
use crate::base::check::Tool;
use crate::base::dtype::DType;
use crate::compile::{Program, Unit};
use crate::example::{Elements, Nudge};
use crate::worker::protocol::Stop;

/// The blocks and threads of the kernels that loop over a tensor.
const GRID: (u32, u32) = (1024, 256);

pub fn support_unit() -> Unit {
    let text = include_str!("support.cu").to_owned();
    Unit { path: "/kernelproof/support.cu".into(), text, options: Vec::new(), kernels: Vec::new() }
}

pub struct Support {
    module: Arc<CudaModule>,
    /// This kernel is looked up only once, since each example launches it four times.
    batched_copy: CudaFunction,
    stream: Arc<CudaStream>,
}

/// The rule that generates a tensor's elements, as the words of a `Pattern` in `support.cu`.
pub(super) struct Pattern(Vec<u64>);

impl Pattern {
    pub fn constant(bits: u64) -> Pattern {
        Pattern(vec![0, 0, 0, bits])
    }

    pub fn of(elements: &Elements, nudge: Option<&Nudge>) -> Pattern {
        let palette = elements.palette(nudge);
        let plants = Vec::from_iter(elements.plants(nudge).flat_map(|(run, bits)| [run.start, run.end, bits]));
        Pattern([vec![elements.seed, palette.len() as u64 - 1, plants.len() as u64 / 3], palette, plants].concat())
    }
}

/// Elements that are within `relative * |expected| + absolute` need no closer look.
#[derive(Clone, Copy, Debug)]
pub struct Closeness {
    pub relative: f64,
    pub absolute: f64,
}

/// A buffer as the kernels take it: its address, the size of an element, and the number of elements.
fn elements(buffer: &Buffer, dtype: DType) -> [u64; 3] {
    [buffer.address, dtype.size() as u64, buffer.bytes / dtype.size() as u64]
}

impl Support {
    pub(super) fn load(device: &Device, program: &Program) -> anyhow::Result<Support> {
        let module = device.context.load_module(Ptx::from_binary(std::fs::read(&program.image)?))?;
        Ok(Support { batched_copy: module.load_function("carry")?, module, stream: device.stream.clone() })
    }

    fn launch(&self, kernel: &CudaFunction, (blocks, threads): (u32, u32), arguments: &[u64]) -> Result<(), Stop> {
        let config = LaunchConfig { grid_dim: (blocks, 1, 1), block_dim: (threads, 1, 1), shared_mem_bytes: 0 };
        let mut launch = self.stream.launch_builder(kernel);
        arguments.iter().for_each(|argument| _ = launch.arg(argument));
        // SAFETY: this method is private, and each method below passes its kernel's parameters with checked bounds.
        Ok(unsafe { launch.launch(config) }.map(drop)?)
    }

    /// Launches a kernel whose last parameter points to a copy of `words`, and gives the words as it left them.
    fn query(&self, kernel: &str, arguments: &[&[u64]], words: &[u64]) -> Result<Vec<u64>, Stop> {
        let words = self.stream.clone_htod(words)?;
        let arguments = [arguments.concat(), vec![words.device_ptr(&self.stream).0]].concat();
        self.launch(&self.module.load_function(kernel)?, GRID, &arguments)?;
        let words = self.stream.clone_dtoh(&words)?;
        self.stream.synchronize()?;
        Ok(words)
    }

    pub(super) fn fill(&self, buffer: &Buffer, dtype: DType, pattern: &Pattern) -> Result<(), Stop> {
        self.query("fill", &[&elements(buffer, dtype)], &pattern.0).map(drop)
    }

    /// The first element that equals the pattern's or, unless `alike`, that differs from it.
    pub(super) fn search(&self, data: &Buffer, dtype: DType, like: &Pattern, alike: bool) -> Result<Option<u64>, Stop> {
        let words = [&[u64::MAX], &like.0[..]].concat();
        let first = self.query("search", &[&elements(data, dtype), &[alike.into()]], &words)?[0];
        Ok((first != u64::MAX).then_some(first))
    }

    /// How many elements are not close, and the indices of the worst among them.
    pub fn compare(&self, got: &Buffer, want: &Buffer, dtype: DType, to: Closeness) -> Result<(u64, Vec<u64>), Stop> {
        assert!(got.bytes <= want.bytes);
        // The narrow floats do not follow IEEE 754, so their bits are compared, and the host judges any that differ.
        let mantissa_bits = if dtype.is_code() { 0 } else { dtype.mantissa_bits() };
        let rule = [want.address, mantissa_bits.into(), to.relative.to_bits(), to.absolute.to_bits()];
        let found = self.query("compare", &[&elements(got, dtype), &rule], &vec![0; 1 + (GRID.0 * GRID.1) as usize])?;
        Ok((found[0], found[1..].iter().copied().filter(|index| *index != u64::MAX).collect()))
    }

    pub(super) fn gather(&self, buffer: &Buffer, dtype: DType, indices: &[u64]) -> Result<Vec<u64>, Stop> {
        let [address, size, len] = elements(buffer, dtype);
        let Some(last) = indices.iter().max() else { return Ok(Vec::new()) };
        assert!(*last < len);
        self.query("gather", &[&[address, size, indices.len() as u64]], indices)
    }

    /// # Safety
    /// Until the kernel ends, `table` holds a `Piece` for each block, whose ranges are valid and unused by the host.
    pub(super) unsafe fn batched_copy(&self, table: u64, shape: (u32, u32)) -> Result<(), Stop> {
        self.launch(&self.batched_copy, shape, &[table])
    }

    /// Keeps the stream busy for so many clock cycles.
    pub fn hold(&self, cycles: u64) -> Result<(), Stop> {
        self.launch(&self.module.load_function("delay")?, (1, 1), &[cycles])
    }

    /// Runs a kernel with the fault that `tool` must report.
    pub(super) fn canary(&self, tool: Tool) -> Result<(), Stop> {
        self.stream.context().bind_to_thread()?;
        let data = Allocation::new(64 * 4)?;
        self.launch(&self.module.load_function(&format!("canary_{tool}"))?, (1, 64), &[data.address()])?;
        Ok(self.stream.synchronize()?)
    }
}
