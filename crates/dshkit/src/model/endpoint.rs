//! Which address a request goes to, and which key goes with it.

use reqwest::Url;
use serde::Deserialize;
use sha2::{Digest, Sha256};

use super::key::HarnessKey;
use crate::digest::hex;
use crate::error::Failure;
use crate::protocol::bridge::Route;
use crate::runtime::KEY_VARIABLE;
use crate::settings::{Api, ApiKey, Settings};

const DEEPSEEK_MESSAGES: &str = "https://api.deepseek.com/anthropic";
const DEEPSEEK_CHAT: &str = "https://api.deepseek.com";

/// What a session says about its model's endpoint. What it leaves unset is the harness's.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Endpoint {
    pub base_url: Option<String>,
    pub api_key: Option<ApiKey>,
    pub api: Api,
    pub context_window: Option<u32>,
}

impl From<&Settings> for Endpoint {
    fn from(settings: &Settings) -> Self {
        Self {
            base_url: settings.base_url.clone(),
            api_key: settings.api_key.clone(),
            api: settings.api.unwrap_or_default(),
            context_window: settings.context_window,
        }
    }
}

/// What the runtime's profile, patches and variables say about a request's endpoint.
#[derive(Debug, Default, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(rename_all = "camelCase")]
pub(crate) struct Configured {
    /// The harness's endpoint.
    pub base_url: String,
    /// The key that a patch gave that endpoint, in place of the harness's.
    pub patch_key: Option<ApiKey>,
    /// The whole address, if searches have one of their own.
    pub search_url: Option<String>,
    /// The key that a patch gave that address.
    pub search_key: Option<ApiKey>,
}

/// Where one request goes.
pub(super) struct Target {
    pub url: Url,
    pub key: Option<ApiKey>,
    pub api: Api,
    /// Whether the session named the endpoint, which then need not be like DeepSeek's.
    pub is_own: bool,
}

impl Endpoint {
    pub(super) fn route(&self, harness: &HarnessKey) -> Route {
        let mut hash = Sha256::new_with_prefix(self.base_url.as_deref().unwrap_or_default());
        hash.update(self.key(harness, None).as_ref().map_or("", ApiKey::reveal));
        Route {
            api: self.api,
            context_window: self.context_window,
            account: hex(&hash.finalize()[..8]),
        }
    }

    fn key(&self, harness: &HarnessKey, patch_key: Option<&ApiKey>) -> Option<ApiKey> {
        let key = match (&self.api_key, &self.base_url) {
            (Some(own), _) => Some(own.clone()),
            (None, Some(_)) => None,
            (None, None) => patch_key.cloned().or_else(|| harness.get()),
        };
        key.filter(|key| !key.reveal().is_empty())
    }

    /// The target of a request for a reply.
    pub(super) fn reply_target(
        &self,
        harness: &HarnessKey,
        configured: &Configured,
    ) -> Result<Target, Failure> {
        self.target(harness, configured, self.api.path())
    }

    /// The target of a request for `path`, which is below the API's version, as in `/files`.
    pub(super) fn target(
        &self,
        harness: &HarnessKey,
        configured: &Configured,
        path: &str,
    ) -> Result<Target, Failure> {
        let is_own = self.base_url.is_some();
        let key = self.key(harness, configured.patch_key.as_ref());
        if key.is_none() && !is_own {
            let message = match (&self.api_key, &configured.patch_key) {
                (Some(_), _) => "the session's API key is blank".into(),
                (_, Some(_)) => {
                    "there is no API key where the patch of llm-deepseek names one".into()
                }
                _ => format!("there is no API key; set {KEY_VARIABLE}"),
            };
            return Err(Failure::new("MISSING_CREDENTIAL", message));
        }
        let base = self.base_url.as_ref().unwrap_or(&configured.base_url);
        Ok(Target {
            url: parse(&(self.api.root(base) + path))?,
            key,
            api: self.api,
            is_own,
        })
    }

    /// A search is a request to the session's endpoint, unless the host gave searches an address.
    pub(super) fn search_target(
        &self,
        harness: &HarnessKey,
        configured: &Configured,
    ) -> Result<Target, Failure> {
        let elsewhere = |url, key| Target {
            url,
            key,
            api: Api::Anthropic,
            is_own: false,
        };
        let search_url = configured.search_url.as_deref().map(parse).transpose()?;
        match (search_url, &configured.search_key) {
            (Some(url), Some(key)) => Ok(elsewhere(url, Some(key.clone()))),
            (Some(url), None) if self.base_url.is_none() => {
                let is_same_server = parse(&configured.base_url)?.origin() == url.origin();
                let key = self.key(harness, configured.patch_key.as_ref());
                Ok(elsewhere(url, key.filter(|_| is_same_server)))
            }
            (Some(url), None) if !url.path().ends_with(Api::Anthropic.path()) => Err(Failure::new(
                "UNSUPPORTED",
                "a session with an endpoint of its own cannot use DeepSeek's search service",
            )),
            _ if self.api == Api::Anthropic => self.reply_target(harness, configured),
            _ => Err(Failure::new(
                "UNSUPPORTED",
                "an endpoint in the openai format cannot search the web",
            )),
        }
    }
}

fn parse(url: &str) -> Result<Url, Failure> {
    Url::parse(url)
        .map_err(|error| Failure::new("INVALID_REQUEST", format!("the endpoint's URL: {error}")))
}

impl Api {
    fn path(self) -> &'static str {
        match self {
            Self::Anthropic => "/messages",
            Self::OpenAi => "/chat/completions",
        }
    }

    /// The address that paths follow. Servers' manuals give it with and without its last parts.
    fn root(self, base: &str) -> String {
        let base = base.trim().trim_end_matches('/');
        if let Some(root) = base.strip_suffix(self.path()) {
            return root.into();
        }
        let has_path = base.splitn(4, '/').count() == 4;
        match self {
            Self::OpenAi if base == DEEPSEEK_MESSAGES => DEEPSEEK_CHAT.into(),
            Self::OpenAi if has_path => base.into(),
            _ => format!("{}/v1", base.trim_suffix("/v1")),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_base_url_is_completed_once() {
        use Api::{Anthropic, OpenAi};
        for (api, base, expected) in [
            (
                Anthropic,
                DEEPSEEK_MESSAGES,
                "https://api.deepseek.com/anthropic/v1/messages",
            ),
            (Anthropic, "http://h:1/", "http://h:1/v1/messages"),
            (Anthropic, "http://h/v1/", "http://h/v1/messages"),
            (Anthropic, "http://h/v1/messages", "http://h/v1/messages"),
            (
                OpenAi,
                DEEPSEEK_MESSAGES,
                "https://api.deepseek.com/chat/completions",
            ),
            (OpenAi, "http://h:1", "http://h:1/v1/chat/completions"),
            (OpenAi, " http://h/v1/\n", "http://h/v1/chat/completions"),
            (
                OpenAi,
                "http://h/api/v4",
                "http://h/api/v4/chat/completions",
            ),
            (
                OpenAi,
                "http://h/v1/chat/completions",
                "http://h/v1/chat/completions",
            ),
        ] {
            assert_eq!(api.root(base) + api.path(), expected);
        }
    }
}
