//! The title and labels that a session was given.

use std::collections::BTreeMap;
use std::io;

use serde::{Deserialize, Serialize};

use super::record::Record;
use crate::files;
use crate::settings::Settings;

const VERSION: u32 = 1;
const FILE: &str = "about.json";

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct About {
    version: u32,
    pub title: Option<String>,
    pub labels: BTreeMap<String, String>,
}

impl Record {
    pub(super) fn about(&self) -> io::Result<About> {
        Ok(files::read_versioned(&self.folder().join(FILE), VERSION)?.unwrap_or_default())
    }

    /// Adds the title and labels of `settings`. A fork starts with the labels of its `source`, so
    /// that what is deleted by label includes it.
    pub(crate) fn describe(&self, settings: &Settings, source: Option<&Self>) -> io::Result<()> {
        let stored = self.about()?;
        let mut about = stored.clone();
        about.title = settings.title.clone().or(about.title);
        if let Some(source) = source {
            about.labels.extend(source.about()?.labels);
        }
        about
            .labels
            .extend(settings.labels.clone().into_iter().flatten());
        if about == stored {
            return Ok(());
        }
        about.version = VERSION;
        files::replace(&self.folder().join(FILE), &serde_json::to_vec(&about)?)
    }
}
