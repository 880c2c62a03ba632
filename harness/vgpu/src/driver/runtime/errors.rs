//! Each thread's last error, and the names of errors. The runtime gives its errors the driver's numbers.

use std::{
    cell::Cell,
    ffi::{CStr, CString, c_char, c_int},
    sync::LazyLock,
};

use crate::{driver::status::Status, forward::Target, refusals::set_error_unread};

/// The errors that only the runtime has.
pub(super) const INVALID_PITCH_VALUE: Status = Status(12);
pub(super) const INVALID_SYMBOL: Status = Status(13);
pub(super) const INVALID_MEMCPY_DIRECTION: Status = Status(21);
pub(super) const MISSING_CONFIGURATION: Status = Status(52);
pub(super) const INVALID_DEVICE_FUNCTION: Status = Status(98);

thread_local! {
    static LAST_ERROR: Cell<c_int> = const { Cell::new(0) };
}

pub(in crate::driver) fn note_error(status: Status) {
    if status != Status::NOT_READY {
        LAST_ERROR.set(status.0);
        set_error_unread(true);
    }
}

extern "C" fn peek() -> c_int {
    LAST_ERROR.get()
}

pub(in crate::driver) extern "C" fn take() -> c_int {
    set_error_unread(false);
    LAST_ERROR.take()
}

extern "C" fn name(code: c_int) -> *const c_char {
    static NAMES: LazyLock<Vec<(c_int, CString)>> = LazyLock::new(|| {
        let pairs = include_str!("error_names.txt").split_whitespace().filter_map(|pair| pair.split_once('='));
        pairs.filter_map(|(name, code)| Some((code.parse().ok()?, CString::new(name).ok()?))).collect()
    });
    NAMES.iter().find(|(known, _)| *known == code).map_or(c"unrecognized error code", |(_, name)| name).as_ptr()
}

extern "C" fn description(code: c_int) -> *const c_char {
    let own = match Status(code) {
        INVALID_PITCH_VALUE => Some(c"invalid pitch argument"),
        INVALID_SYMBOL => Some(c"invalid device symbol"),
        INVALID_MEMCPY_DIRECTION => Some(c"invalid copy direction for memcpy"),
        INVALID_DEVICE_FUNCTION => Some(c"invalid device function"),
        status => status.words().map(|[_, description]| description),
    };
    own.map_or_else(|| name(code), CStr::as_ptr)
}

pub(super) fn exports() -> Vec<Target> {
    vec![
        Target::bare("cudaPeekAtLastError", peek as _),
        Target::bare("cudaGetLastError", take as _),
        Target::bare("cudaGetErrorName", name as _),
        Target::bare("cudaGetErrorString", description as _),
    ]
}
