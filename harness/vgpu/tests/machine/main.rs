//! The machine, driven through cudarc. Each check has a kernel that it must catch and a correct twin that it must pass.

mod alignment;
mod arithmetic;
mod assembly;
mod asynchronous;
mod barriers;
mod bounds;
mod dependent_launch;
mod driver;
mod execution;
mod hardware_errors;
mod images;
mod large;
mod late;
mod litmus;
mod model_oracle;
mod ordering;
mod pools;
mod race_oracle;
mod races;
mod streams;
mod support;
mod sync;
mod syntax;
mod threads;
mod unwritten;
