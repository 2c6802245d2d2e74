//! Feeds any bytes to the frame reader and the event decoder, as if the runtime had written them.
//! `docs/guarantees.md` has the command.
#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| dshkit::fuzzing::feed(bytes));
