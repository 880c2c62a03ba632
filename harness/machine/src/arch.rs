//! Architectures and their limits, from the CUDA programming guide's table of compute capabilities.

use std::{fmt, str::FromStr};

/// A compute capability: `Arch(90)` is sm_90.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Arch(pub u32);

/// What a device allows. Sizes are in bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Limits {
    pub grid: [u32; 3],
    pub block: [u32; 3],
    pub threads_per_block: u32,
    /// Static and dynamic together, unless the kernel opts in to more.
    pub shared_per_block: u32,
    pub shared_per_block_opt_in: u32,
    pub shared_per_multiprocessor: u32,
    /// What the system takes of a multiprocessor's shared memory for each block.
    pub shared_reserved_per_block: u32,
    pub threads_per_multiprocessor: u32,
    pub blocks_per_multiprocessor: u32,
    /// That of a typical large device of the architecture.
    pub multiprocessors: u32,
    /// All of a kernel's parameters together.
    pub parameter_bytes: u32,
    pub registers_per_block: u32,
    pub registers_per_multiprocessor: u32,
    /// All of a module's constant variables together.
    pub constant_bytes: u32,
    pub local_bytes_per_thread: u32,
}

/// Architecture; KiB of shared memory a block and a multiprocessor; resident threads and blocks; multiprocessors.
const MODELS: [(u32, u32, u32, u32, u32, u32); 21] = [
    (50, 48, 64, 2048, 32, 5),
    (52, 48, 96, 2048, 32, 24),
    (53, 48, 64, 2048, 32, 2),
    (60, 48, 64, 2048, 32, 56),
    (61, 48, 96, 2048, 32, 28),
    (62, 48, 64, 2048, 32, 2),
    (70, 96, 96, 2048, 32, 80),
    (72, 96, 96, 2048, 32, 8),
    (75, 64, 64, 1024, 16, 40),
    (80, 163, 164, 2048, 32, 108),
    (86, 99, 100, 1536, 16, 84),
    (87, 163, 164, 1536, 16, 16),
    (88, 99, 100, 1536, 16, 12),
    (89, 99, 100, 1536, 24, 142),
    (90, 227, 228, 2048, 32, 132),
    (100, 227, 228, 2048, 32, 148),
    (101, 227, 228, 1536, 24, 20),
    (103, 227, 228, 2048, 32, 148),
    (110, 227, 228, 1536, 24, 20),
    (120, 99, 100, 1536, 24, 170),
    (121, 99, 100, 1536, 24, 48),
];

impl Arch {
    /// The architectures that a virtual device can have, oldest first.
    pub fn all() -> Vec<Arch> {
        MODELS.iter().map(|model| Arch(model.0)).collect()
    }

    /// Its limits, if it is one of [`Arch::all`].
    pub fn limits(self) -> Option<Limits> {
        let &(_, opt_in, shared, threads, blocks, multiprocessors) = MODELS.iter().find(|model| model.0 == self.0)?;
        Some(Limits {
            grid: [i32::MAX as u32, 65535, 65535],
            block: [1024, 1024, 64],
            threads_per_block: 1024,
            shared_per_block: 48 << 10,
            shared_per_block_opt_in: opt_in << 10,
            shared_per_multiprocessor: shared << 10,
            shared_reserved_per_block: if self.0 >= 80 { 1024 } else { 0 },
            threads_per_multiprocessor: threads,
            blocks_per_multiprocessor: blocks,
            multiprocessors,
            parameter_bytes: if self.0 >= 70 { 32764 } else { 4096 },
            registers_per_block: if matches!(self.0, 53 | 62) { 32 << 10 } else { 64 << 10 },
            registers_per_multiprocessor: 64 << 10,
            constant_bytes: 64 << 10,
            local_bytes_per_thread: 512 << 10,
        })
    }

    pub fn major(self) -> u32 {
        self.0 / 10
    }

    pub fn minor(self) -> u32 {
        self.0 % 10
    }
}

impl fmt::Display for Arch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "sm_{}", self.0)
    }
}

/// A text that is not of the form `sm_90`.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("`{0}` is not an architecture such as sm_90")]
pub struct ParseArchError(String);

impl FromStr for Arch {
    type Err = ParseArchError;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let number = text.strip_prefix("sm_").and_then(|digits| digits.parse().ok());
        number.map(Arch).ok_or_else(|| ParseArchError(text.to_owned()))
    }
}
