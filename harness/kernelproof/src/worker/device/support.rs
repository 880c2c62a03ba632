//! Launches the harness's own kernels, in `support.cu`, on a worker's first device.

use std::sync::Arc;

use cudarc::driver::{CudaFunction, CudaModule, CudaSlice, CudaStream, DevicePtr, LaunchConfig, PushKernelArg};
use cudarc::nvrtc::Ptx;

use super::{Buffer, Device};
use crate::base::check::Tool;
use crate::base::dtype::DType;
use crate::compile::{Program, Unit};
use crate::example::{Elements, Nudge};
use crate::worker::protocol::Stop;

const GRID: (u32, u32) = (1024, 256);

pub fn support_unit() -> Unit {
    let text = include_str!("support.cu").to_owned();
    Unit { path: "/kernelproof/support.cu".into(), text, options: Vec::new(), kernels: Vec::new() }
}

pub struct Support {
    module: Arc<CudaModule>,
    /// Looked up once, since an example launches it four times.
    carry: CudaFunction,
    stream: Arc<CudaStream>,
}

/// What the elements of a tensor are, in the form that the kernels take.
pub(super) struct Pattern {
    words: Vec<u64>,
    mask: u64,
    plants: u64,
    seed: u64,
}

impl Pattern {
    pub fn constant(bits: u64) -> Pattern {
        Pattern { words: vec![bits], mask: 0, plants: 0, seed: 0 }
    }

    pub fn of(elements: &Elements, nudge: Option<&Nudge>) -> Pattern {
        let mut words = elements.palette(nudge);
        let palette = words.len() as u64;
        words.extend(elements.plants(nudge).flat_map(|(run, bits)| [run.start, run.end, bits]));
        Pattern { mask: palette - 1, plants: (words.len() as u64 - palette) / 3, seed: elements.seed, words }
    }
}

/// Elements that are within `relative * |expected| + absolute` need no closer look.
#[derive(Clone, Copy, Debug)]
pub struct Closeness {
    pub relative: f64,
    pub absolute: f64,
}

impl Support {
    pub(super) fn load(device: &Device, program: &Program) -> anyhow::Result<Support> {
        let module = device.context.load_module(Ptx::from_binary(std::fs::read(&program.image)?))?;
        Ok(Support { carry: module.load_function("carry")?, module, stream: device.stream.clone() })
    }

    fn launch(&self, kernel: &str, shape: (u32, u32), arguments: &[u64]) -> Result<(), Stop> {
        self.start(&self.module.load_function(kernel)?, shape, arguments)
    }

    /// Every parameter of these kernels is 64 bits wide.
    fn start(&self, kernel: &CudaFunction, (blocks, threads): (u32, u32), arguments: &[u64]) -> Result<(), Stop> {
        let mut launch = self.stream.launch_builder(kernel);
        arguments.iter().for_each(|argument| _ = launch.arg(argument));
        // SAFETY: each caller passes its kernel's parameters in order, with buffers of the sizes that it is told.
        unsafe {
            launch.launch(LaunchConfig { grid_dim: (blocks, 1, 1), block_dim: (threads, 1, 1), shared_mem_bytes: 0 })
        }?;
        Ok(())
    }

    fn words(&self, words: &[u64]) -> Result<(CudaSlice<u64>, u64), Stop> {
        let slice = self.stream.clone_htod(words)?;
        let address = slice.device_ptr(&self.stream).0;
        Ok((slice, address))
    }

    fn read(&self, slice: &CudaSlice<u64>) -> Result<Vec<u64>, Stop> {
        let words = self.stream.clone_dtoh(slice)?;
        self.stream.synchronize()?;
        Ok(words)
    }

    pub(super) fn fill(&self, buffer: &Buffer, dtype: DType, pattern: &Pattern) -> Result<(), Stop> {
        let (size, (_kept, words)) = (dtype.size() as u64, self.words(&pattern.words)?);
        self.launch(
            "fill",
            GRID,
            &[buffer.address, size, buffer.bytes / size, words, pattern.mask, pattern.plants, pattern.seed],
        )
    }

    /// How many elements are (or are not) as in `pattern`, and the first of them.
    pub(super) fn search(
        &self,
        buffer: &Buffer,
        dtype: DType,
        pattern: &Pattern,
        alike: bool,
    ) -> Result<Option<(u64, u64)>, Stop> {
        let (size, (_kept, words), (found, at)) =
            (dtype.size() as u64, self.words(&pattern.words)?, self.words(&[0, u64::MAX])?);
        let Pattern { mask, plants, seed, .. } = *pattern;
        self.launch(
            "search",
            GRID,
            &[buffer.address, size, buffer.bytes / size, words, mask, plants, seed, alike.into(), at],
        )?;
        let found = self.read(&found)?;
        Ok((found[0] > 0).then_some((found[0], found[1])))
    }

    /// How many elements are not close, and the indices of the worst among them.
    pub fn compare(
        &self,
        got: &Buffer,
        want: &Buffer,
        dtype: DType,
        close: Closeness,
    ) -> Result<(u64, Vec<u64>), Stop> {
        let (size, (found, at)) = (dtype.size() as u64, self.words(&vec![0; 1 + (GRID.0 * GRID.1) as usize])?);
        let (relative, absolute) = (close.relative.to_bits(), close.absolute.to_bits());
        self.launch(
            "compare",
            GRID,
            &[got.address, want.address, size, dtype as u64, got.bytes / size, relative, absolute, at],
        )?;
        let found = self.read(&found)?;
        Ok((found[0], found[1..].iter().copied().filter(|index| *index != u64::MAX).collect()))
    }

    pub(super) fn gather(&self, buffer: &Buffer, dtype: DType, indices: &[u64]) -> Result<Vec<u64>, Stop> {
        if indices.is_empty() {
            return Ok(Vec::new());
        }
        let (elements, at) = self.words(indices)?;
        self.launch("gather", GRID, &[buffer.address, dtype.size() as u64, at, indices.len() as u64])?;
        self.read(&elements)
    }

    /// Each block moves one of the parcels that `table` lists.
    pub(super) fn carry(&self, table: u64, shape: (u32, u32)) -> Result<(), Stop> {
        self.start(&self.carry, shape, &[table])
    }

    /// Keeps the stream busy for some milliseconds.
    pub(super) fn delay(&self) -> Result<(), Stop> {
        self.hold(20_000_000)
    }

    pub fn hold(&self, cycles: u64) -> Result<(), Stop> {
        self.launch("delay", (1, 1), &[cycles])
    }

    pub(super) fn canary(&self, tool: Tool) -> Result<(), Stop> {
        self.stream.context().bind_to_thread()?;
        // SAFETY: the memory is freed below, and the host never reads it.
        let data = unsafe { cudarc::driver::result::malloc_sync(64 * 4) }?;
        self.launch(&format!("canary_{tool}"), (1, 64), &[data])?;
        self.stream.synchronize()?;
        // SAFETY: it was allocated above, and the kernel has ended.
        Ok(unsafe { cudarc::driver::result::free_sync(data) }?)
    }
}
