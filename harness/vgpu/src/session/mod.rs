//! A process's part in `kernelproof exec`.

pub mod protocol;
