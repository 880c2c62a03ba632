//! The machine as a value, and the layering of its code. What it checks is tested through the driver, in
//! `harness/vgpu`.

mod imports;
mod value;
