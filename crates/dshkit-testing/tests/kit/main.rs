//! The test kit against the real runtime.

mod script;
