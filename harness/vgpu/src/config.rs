//! What a user of the machine chooses, and the plain data that comes back.

use kernelproof_machine::{Arch, memory::Generator};

/// The machine to [`install`](crate::install).
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Config {
    pub devices: Vec<Arch>,
    /// Bytes on each device. Only pages that are touched cost host memory.
    pub memory: u64,
    /// As `cuDriverGetVersion` gives it: 13000 is CUDA 13.0.
    pub driver_version: i32,
}

/// Later than any toolkit's, for a program that is not being tested for the driver that it needs.
pub(crate) const LATEST_DRIVER: i32 = 13090;

impl Default for Config {
    fn default() -> Self {
        Config { devices: vec![Arch(90)], memory: 80 << 30, driver_version: 13000 }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum InstallError {
    #[error("a CUDA driver, real or virtual, is already loaded in this process")]
    AlreadyLoaded,
    #[error("the virtual GPU does not model {0}")]
    UnknownArch(Arch),
    #[error("could not load the virtual driver {0}")]
    Load(String),
}

/// What a [`Buffer`] holds at first.
#[derive(Clone)]
pub enum Contents {
    /// Bytes of 0xFF, which no kernel may use.
    Unwritten,
    /// Made when a page is first touched. It counts as written.
    Lazy(Generator),
}

/// A buffer to [`allocate`](crate::allocate).
#[derive(Clone)]
pub struct Buffer {
    pub device: usize,
    /// What findings call it.
    pub name: String,
    pub bytes: u64,
    /// Its address modulo 512.
    pub misalign: u64,
    pub contents: Contents,
}

/// Memory that was allocated through the driver.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Allocation {
    pub address: u64,
    pub bytes: u64,
    pub device: usize,
}
