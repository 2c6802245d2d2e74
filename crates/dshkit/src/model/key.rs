//! The key of the harness's own endpoint.

use std::collections::HashMap;
use std::fs;
use std::path::{Path, PathBuf};

use yaml_rust2::YamlLoader;

use crate::runtime::{Config, KEY_VARIABLE};
use crate::settings::ApiKey;

/// Where the harness's key comes from.
pub(crate) struct HarnessKey {
    given: Option<ApiKey>,
    home: PathBuf,
    start_folder: Option<PathBuf>,
}

impl HarnessKey {
    pub(crate) fn new(config: &Config, home: &Path) -> Self {
        let added = config.env.as_ref().and_then(|env| env.get(KEY_VARIABLE));
        let given = (added.or(config.api_key.as_ref()).cloned())
            .or_else(|| std::env::var(KEY_VARIABLE).ok());
        Self {
            given: given.and_then(unless_blank),
            home: home.into(),
            start_folder: config.runtime_cwd.clone(),
        }
    }

    /// The given key, or else the stored one. That is read each time, since dsh's web UI can
    /// change it at any time.
    pub(crate) fn get(&self) -> Option<ApiKey> {
        (self.given.clone())
            .or_else(|| in_credentials(&self.home))
            .or_else(|| in_dotenv(self.start_folder.as_ref()?))
            .or_else(|| in_dotenv(&self.home))
    }
}

fn unless_blank(key: String) -> Option<ApiKey> {
    (!key.trim().is_empty()).then(|| key.into())
}

fn read(file: &Path) -> Option<String> {
    Some(
        fs::read_to_string(file)
            .ok()?
            .trim_prefix('\u{feff}')
            .into(),
    )
}

fn in_credentials(home: &Path) -> Option<ApiKey> {
    let documents = YamlLoader::load_from_str(&read(&home.join(".credentials.yaml"))?).ok()?;
    unless_blank(documents.first()?["refs"][KEY_VARIABLE].as_str()?.into())
}

fn in_dotenv(folder: &Path) -> Option<ApiKey> {
    unless_blank(dotenv(folder).remove(KEY_VARIABLE)?)
}

/// The variables of a folder's `.env` file.
pub(super) fn dotenv(folder: &Path) -> HashMap<String, String> {
    let text = read(&folder.join(".env")).unwrap_or_default();
    crate::settings::dotenv::pairs(&text)
        .into_iter()
        .flatten()
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_stored_key_is_found_however_its_file_was_saved() {
        let yaml = ".credentials.yaml";
        for (name, text, expected) in [
            (
                yaml,
                "version: 1\nrefs:\n  DEEPSEEK_API_KEY: k\n",
                Some("k"),
            ),
            (
                yaml,
                "\u{feff}version: 1\r\nrefs: {DEEPSEEK_API_KEY: 'k'} # mine\r\n",
                Some("k"),
            ),
            (yaml, "version: 1\nrefs:\n  OTHER: k\n", None),
            (yaml, "", None),
            (".env", "\u{feff}DEEPSEEK_API_KEY=k\r\n", Some("k")),
            (
                ".env",
                "NAME=two words\nexport DEEPSEEK_API_KEY=\"k\" # mine\n",
                Some("k"),
            ),
            (".env", "DEEPSEEK_API_KEY=k$HOME$x", Some("k$HOME$x")),
            (".env", r#"DEEPSEEK_API_KEY="k${x}\$""#, Some("k${x}$")),
            (".env", "# DEEPSEEK_API_KEY=k\nDEEPSEEK_API_KEY=\n", None),
        ] {
            let home = tempfile::tempdir().unwrap();
            fs::write(home.path().join(name), text).unwrap();
            let key = HarnessKey {
                given: None,
                home: home.path().into(),
                start_folder: None,
            };
            assert_eq!(key.get().as_ref().map(ApiKey::reveal), expected, "{text:?}");
        }
    }
}
