//! The test kit against the real runtime.

mod model;
mod replay;
mod script;
