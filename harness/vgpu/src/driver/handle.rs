//! The numbers by which a program refers to the driver's objects.

/// What the driver gives out for a context, module, function, stream or event. None is ever given out twice.
pub(crate) type Handle = usize;
