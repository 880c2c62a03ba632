//! The `kernelproof` command, tried as a user would. One binary, since each costs a link.

mod bad_input;
mod builds;
mod case_keys;
mod common;
mod cpp;
mod drivers;
mod dtypes;
mod exec;
mod files;
mod first_steps;
mod formats;
mod gate;
mod huge;
mod images;
mod inspect;
mod known_bugs;
mod launcher_state;
mod ledger;
mod python;
mod reports;
mod slow;
mod stored;
mod sweeps;
mod synchronisation;
mod tolerance;
mod workers;
