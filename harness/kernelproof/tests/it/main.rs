//! The `kernelproof` command, tried as a user would. One binary, since each costs a link.

mod bad_input;
mod builds;
mod case_keys;
mod common;
mod cpp;
mod first_steps;
mod formats;
mod gate;
mod images;
mod inspect;
mod known_bugs;
mod python;
mod reports;
mod slow;
mod stored;
mod sweeps;
mod tolerance;
mod workers;
