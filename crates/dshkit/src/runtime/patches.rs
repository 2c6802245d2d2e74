//! The patch and plugin files that dshkit adds to a launch.

use std::path::PathBuf;
use std::sync::LazyLock;

use sha2::{Digest, Sha256};

use super::cache::{self, Cache};
use crate::Result;
use crate::digest::hex;

/// The name and text of each file in the crate's `bridge` folder. `build.rs` makes the list.
const FILES: &[(&str, &str)] = include!(concat!(env!("OUT_DIR"), "/bridge_files.rs"));

/// Names the files by their content, so that releases which share a cache never clash.
static FINGERPRINT: LazyLock<String> = LazyLock::new(|| {
    let mut hash = Sha256::new();
    for (name, content) in FILES {
        hash.update(name);
        hash.update(content);
    }
    hex(&hash.finalize()[..8])
});

/// dshkit's patches, in the cache.
pub(super) struct Patches {
    /// Stops the runtime from sending diagnostics. It goes first, so the caller's patches win.
    pub(super) private: PathBuf,
    /// Loads the bridge. It goes last, so that no patch brings the stock server back.
    pub(super) bridge: PathBuf,
    /// The script that shortens the runtime's start.
    pub(super) preload: PathBuf,
}

impl Patches {
    /// Writes the files, and mends any that differ from the embedded ones.
    pub(super) fn write(cache: &Cache) -> Result<Self> {
        let folder = cache.folder("bridge")?.join(&*FINGERPRINT);
        for (name, content) in FILES {
            cache::write(&folder.join(name), content)?;
        }
        Ok(Self {
            private: folder.join("launch/private.yml"),
            bridge: folder.join("launch/bridge.yml"),
            preload: folder.join("launch/preload.cjs"),
        })
    }
}
