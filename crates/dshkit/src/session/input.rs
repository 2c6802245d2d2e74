//! What a prompt is made of.

use std::io::Read;
use std::path::Path;

use crate::background;
use crate::error::{Error, Result};
use crate::protocol::ContentBlock;
use crate::runtime::Limits;

const IMAGE_TYPES: [&str; 4] = ["image/png", "image/jpeg", "image/gif", "image/webp"];

/// A prompt. Strings and lists of blocks convert.
#[derive(Clone, Debug, PartialEq)]
pub enum Input {
    /// Plain text.
    Text(String),
    /// Text, images and files.
    Blocks(Vec<ContentBlock>),
}

impl Input {
    /// Adds a block, such as an image or a file.
    #[must_use]
    pub fn with(self, block: ContentBlock) -> Self {
        let mut blocks = self.into_blocks();
        blocks.push(block);
        Self::Blocks(blocks)
    }

    pub(super) fn into_blocks(self) -> Vec<ContentBlock> {
        match self {
            Self::Text(text) => vec![ContentBlock::Text { text }],
            Self::Blocks(blocks) => blocks,
        }
    }
}

impl From<String> for Input {
    fn from(text: String) -> Self {
        Self::Text(text)
    }
}

impl From<&str> for Input {
    fn from(text: &str) -> Self {
        Self::Text(text.into())
    }
}

impl From<&String> for Input {
    fn from(text: &String) -> Self {
        Self::Text(text.clone())
    }
}

impl From<Vec<ContentBlock>> for Input {
    fn from(blocks: Vec<ContentBlock>) -> Self {
        Self::Blocks(blocks)
    }
}

impl ContentBlock {
    /// Reads a file to upload. PNG, JPEG, GIF and WebP content makes an image, and the rest a file.
    ///
    /// A file past the default [`Limits::max_prompt_bytes`] is refused. With a higher limit, read it
    /// yourself and use [`ContentBlock::file`].
    pub async fn from_path(path: impl AsRef<Path>) -> Result<Self> {
        let path = path.as_ref().to_owned();
        let name = path
            .file_name()
            .unwrap_or_default()
            .to_string_lossy()
            .into_owned();
        let limit = Limits::default().max_prompt_bytes;
        let data = background::unblock(move || {
            let mut data = Vec::new();
            let file = std::fs::File::open(&path);
            match file.and_then(|file| file.take(limit as u64 + 1).read_to_end(&mut data)) {
                Ok(_) => Ok(data),
                Err(error) => Err(std::io::Error::new(
                    error.kind(),
                    format!("{}: {error}", path.display()),
                )),
            }
        })
        .await?;
        if data.len() > limit {
            return Err(Error::TooLarge {
                what: "the file",
                limit,
                setting: "Limits::max_prompt_bytes",
            });
        }
        Ok(
            match infer::get(&data)
                .map(|kind| kind.mime_type())
                .filter(|kind| IMAGE_TYPES.contains(kind))
            {
                Some(media_type) => Self::image(data, media_type),
                None => Self::file(data, name),
            },
        )
    }
}
