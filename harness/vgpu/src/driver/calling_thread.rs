//! What the driver knows of the thread that is calling it.

use std::{cell::Cell, ffi::c_int};

use super::status::Status;
use crate::refusals::set_error_unread;

thread_local! {
    static DEFAULT_IS_PER_THREAD: Cell<bool> = const { Cell::new(false) };
    static LAST_ERROR: Cell<c_int> = const { Cell::new(0) };
    static IS_LIBRARY_WORK: Cell<bool> = const { Cell::new(false) };
}

/// Says what stream 0 means in the call that this thread is making, and gives what it meant before.
pub(super) fn set_default_is_per_thread(is_per_thread: bool) -> bool {
    DEFAULT_IS_PER_THREAD.replace(is_per_thread)
}

pub(super) fn default_is_per_thread() -> bool {
    DEFAULT_IS_PER_THREAD.get()
}

/// Keeps the error of a call of the runtime for `cudaGetLastError`.
pub(super) fn note_error(status: Status) {
    if status != Status::NOT_READY {
        LAST_ERROR.set(status.0);
        set_error_unread(true);
    }
}

pub(super) extern "C" fn last_error() -> c_int {
    LAST_ERROR.get()
}

pub(super) extern "C" fn take_last_error() -> c_int {
    set_error_unread(false);
    LAST_ERROR.take()
}

pub(super) extern "C" fn set_library_work(on: c_int) -> c_int {
    IS_LIBRARY_WORK.set(on != 0);
    0
}

/// Whether this thread's launches are a library's own, and so are not counted as the user's.
pub(super) fn is_library_work() -> bool {
    IS_LIBRARY_WORK.get()
}
