//! What the fake runtime's executable and the test say to each other over loopback.
//!
//! A message is a tag, a big-endian `u32` length and that many bytes.

/// The file beside the executable that holds the test's address.
pub const ADDRESS_FILE: &str = "address";

/// To the test: the process id, folder, argument count, arguments and environment, NUL-separated.
pub const LAUNCHED: u8 = b'l';
/// To the executable: read from stdin once. To the test: what was read, or nothing at the end.
pub const STDIN: u8 = b'i';
/// Write to stdout.
pub const STDOUT: u8 = b'o';
/// Write to stderr.
pub const STDERR: u8 = b'e';
/// Exit with the code in the first byte.
pub const EXIT: u8 = b'x';
/// Ignore SIGTERM from now on.
pub const IGNORE_SIGTERM: u8 = b't';
/// Start a process that inherits the pipes.
pub const SHARE_PIPES: u8 = b'p';

/// A whole message.
pub fn message(tag: u8, payload: &[u8]) -> Vec<u8> {
    let length = u32::try_from(payload.len()).expect("a message is under 4 GiB");
    [&[tag][..], &length.to_be_bytes(), payload].concat()
}

/// The tag and payload length in a message's first five bytes.
pub fn header([tag, length @ ..]: [u8; 5]) -> (u8, usize) {
    (tag, u32::from_be_bytes(length) as usize)
}
