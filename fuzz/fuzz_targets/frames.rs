//! Feeds any bytes to the frame reader and the event decoder, as if the runtime had written them.
//!
//! From the repository root, on stable Rust:
//!
//! ```sh
//! mkdir -p fuzz/corpus/frames
//! cargo fuzz run -s none -a frames fuzz/corpus/frames fuzz/seeds -- -max_total_time=600 -timeout=10
//! ```
#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| dshkit::fuzzing::feed(bytes));
