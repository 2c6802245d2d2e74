//! Digests as text.

use sha2::{Digest, Sha256};

pub(crate) fn hex(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}

/// The first `len` bytes of the SHA-256 of `data`, in hex.
pub(crate) fn short_digest(data: impl AsRef<[u8]>, len: usize) -> String {
    hex(&Sha256::digest(data)[..len])
}

/// A file name for any text, also where the file system ignores case.
pub(crate) fn digest_name(text: impl AsRef<[u8]>) -> String {
    short_digest(text, 16)
}
