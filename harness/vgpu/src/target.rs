//! What an export of our libraries jumps to.

/// The `extern "C"` functions that implement a call. A name such as `cudaRuntimeGetVersion__12` serves only the library
/// of that major version.
#[derive(Clone, Copy)]
pub(crate) struct Target {
    pub name: &'static str,
    pub plain: *const (),
    /// In this one, stream 0 is the thread's own default stream.
    pub per_thread: *const (),
}

impl Target {
    /// A function that takes no stream and does not touch the driver.
    pub fn bare(name: &'static str, function: *const ()) -> Target {
        Target { name, plain: function, per_thread: function }
    }
}
