//! The identity and the limits of a device, real or virtual.

use serde::{Deserialize, Serialize};

/// A device as its driver describes it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct DeviceInfo {
    pub name: String,
    pub uuid: String,
    /// The compute capability, such as 90 for sm_90.
    pub arch: u32,
    /// The driver's CUDA version, such as 13000 for CUDA 13.0.
    pub driver_version: i32,
    pub memory: u64,
    pub sm_count: i64,
    pub max_threads: i64,
    pub max_block: [i64; 3],
    pub max_grid: [i64; 3],
    pub max_shared: i64,
    pub max_shared_optin: i64,
}

impl DeviceInfo {
    /// The fields that expressions may read, as `device.NAME`.
    pub fn fields(&self) -> [(&'static str, i64); 8] {
        [
            ("arch", self.arch.into()),
            ("sm_count", self.sm_count),
            ("max_threads", self.max_threads),
            ("max_shared", self.max_shared),
            ("max_shared_optin", self.max_shared_optin),
            ("max_grid_x", self.max_grid[0]),
            ("max_grid_y", self.max_grid[1]),
            ("max_grid_z", self.max_grid[2]),
        ]
    }

    /// Describes an sm_90 device, for tests that start no worker.
    #[cfg(test)]
    pub fn hopper() -> DeviceInfo {
        DeviceInfo {
            arch: 90,
            memory: 80 << 30,
            sm_count: 132,
            max_threads: 1024,
            max_block: [1024, 1024, 64],
            max_grid: [i32::MAX.into(), 65535, 65535],
            max_shared: 48 << 10,
            max_shared_optin: 227 << 10,
            ..DeviceInfo::default()
        }
    }
}
