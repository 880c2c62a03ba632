//! Judges a launch's outputs: against a reference, within what rounding explains.

mod compare;
mod gradient;
mod mismatch;
mod oracle;
mod partial;
mod predicate;
mod rounding;
mod rule;
mod sensitivity;
pub mod summary;
mod truncation;
mod unspecified;
mod windows;

pub use compare::{Comparison, compare, differing, signal};
pub use gradient::check_gradient;
pub use mismatch::{extent, map};
pub use oracle::{Expected, Oracle};
pub use partial::compare_in_part;
pub use predicate::judge;
pub use sensitivity::insensitive_output;
pub use unspecified::{blank, unspecified};
pub use windows::{is_batched, windows};
