//! The CUDA driver interface. Each file has the entry points for one kind of object, and ends with their names.
//!
//! The few C structures here hold integers where `cuda.h` has enumerations, since a caller may pass any value. The
//! tests fill them in through cudarc's bindings, which holds their layouts to the header's.

mod background;
mod context;
mod copy;
mod device;
mod entry;
mod function;
mod handle;
mod launch;
mod memory;
mod module;
mod pool;
mod schedule;
mod state;
mod status;
mod stream;

use std::ffi::c_int;

pub(crate) use state::{Driver, lock};

use self::{entry::Unlocked, schedule::Effort};
use crate::{
    config::InstallError,
    forward::{Forwarder, Target},
};

const EXPORTS: &str = include_str!("../../forward/driver.txt");

/// cudarc asks for the first name, and programs linked against the driver for the second.
const LIBRARIES: [Forwarder; 2] = [
    Forwarder {
        soname: "libcuda.so",
        image: include_bytes!(concat!(env!("OUT_DIR"), "/libcuda.so")),
        exports: EXPORTS,
    },
    Forwarder {
        soname: "libcuda.so.1",
        image: include_bytes!(concat!(env!("OUT_DIR"), "/libcuda.so.1")),
        exports: EXPORTS,
    },
];

fn targets() -> Vec<Target> {
    let files = [
        device::exports,
        context::exports,
        module::exports,
        memory::exports,
        pool::exports,
        copy::exports,
        stream::exports,
        launch::exports,
    ];
    files.into_iter().flat_map(|exports| exports()).collect()
}

/// Puts the forwarding libraries in the place of NVIDIA's.
pub(crate) fn load_libraries() -> Result<(), InstallError> {
    if LIBRARIES.iter().any(Forwarder::is_taken) {
        return Err(InstallError::AlreadyLoaded);
    }
    LIBRARIES.iter().try_for_each(|library| library.load(&targets(), unsupported))
}

/// Runs all the work that is queued. To the stream checker it may still be running.
pub(crate) fn run_queued_work() {
    // It fails only with no driver, or in a host function, where it would wait for itself.
    let _ = Unlocked.run_all(Effort::Wait);
}

extern "C" fn unsupported(index: usize) -> c_int {
    let name = EXPORTS.split_whitespace().nth(index).unwrap_or_default();
    entry::call(|| Unlocked.with(|driver| Err(driver.unsupported(&format!("the driver call {name}")))))
}

#[cfg(test)]
mod tests {
    #[test]
    fn every_entry_point_is_exported() {
        let exported = |name: &&str| super::EXPORTS.split_whitespace().any(|export| export == *name);
        let hidden: Vec<_> =
            super::targets().into_iter().map(|target| target.0).filter(|name| !exported(name)).collect();
        assert_eq!(hidden, [""; 0]);
    }
}
