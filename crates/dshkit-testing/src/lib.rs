//! Test dshkit agents with no API key.
