//! The words that every stage shares.

pub mod check;
pub mod coverage;
pub mod destination;
pub mod device;
pub mod dtype;
pub mod files;
pub mod finding;
pub mod flags;
pub mod narrow;
pub mod number;
pub mod text;
