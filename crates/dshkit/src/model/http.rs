//! The HTTP clients of one runtime, with the proxies and certificates that its environment names.

use std::net::IpAddr;
use std::path::Path;
use std::time::Duration;

use reqwest::{Certificate, Client, ClientBuilder, NoProxy, Proxy, Url, redirect};
use tokio::sync::OnceCell;

use super::failure::with_causes;
use super::key::dotenv;
use crate::error::Failure;
use crate::runtime::Config;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(30);
const EXTRA_CERTIFICATES: &str = "NODE_EXTRA_CA_CERTS";

pub(super) struct Clients {
    network: Network,
    /// For plain HTTP to this machine, which needs no certificates: loading them is slow.
    local: OnceCell<Client>,
    remote: OnceCell<Client>,
}

#[derive(Clone)]
struct Network {
    http_proxy: Option<String>,
    https_proxy: Option<String>,
    no_proxy: Option<String>,
    extra_certificates: Option<String>,
}

impl Clients {
    pub(super) fn new(config: &Config, home: &Path) -> Self {
        let stored = dotenv(home);
        let var = |name: &str| config.var(name)?.into_string().ok();
        let either_case = |name: &str| {
            let names = [name.to_owned(), name.to_uppercase()];
            let added = |name: &String| config.env.as_ref()?.get(name).cloned();
            let value = names.iter().find_map(added);
            (value.or_else(|| names.iter().find_map(|name| var(name))))
                .or_else(|| names.iter().find_map(|name| stored.get(name).cloned()))
                .filter(|value| !value.trim().is_empty())
        };
        let http_proxy = either_case("http_proxy");
        let all_proxy = either_case("all_proxy");
        Self {
            network: Network {
                https_proxy: (either_case("https_proxy").or(all_proxy.clone()))
                    .or(http_proxy.clone()),
                http_proxy: http_proxy.or(all_proxy),
                no_proxy: either_case("no_proxy"),
                extra_certificates: var(EXTRA_CERTIFICATES),
            },
            local: OnceCell::new(),
            remote: OnceCell::new(),
        }
    }

    pub(super) async fn for_url(&self, url: &Url) -> Result<&Client, Failure> {
        let client = if url.scheme() == "http" && is_loopback(url) {
            let build = async || {
                builder()
                    .tls_certs_only([])
                    .build()
                    .map_err(|error| with_causes(&error))
            };
            self.local.get_or_try_init(build).await
        } else {
            let build = async || {
                let network = self.network.clone();
                crate::background::unblock(move || network.client()).await
            };
            self.remote.get_or_try_init(build).await
        };
        client.map_err(|cause| Failure::new("NETWORK_SETTINGS", cause))
    }
}

/// A redirect is never followed, because the key would go with it. With HTTP/2 all requests would
/// share one connection: they would queue at its limit, and a retry would meet the same dead one.
fn builder() -> ClientBuilder {
    Client::builder()
        .http1_only()
        .redirect(redirect::Policy::none())
        .connect_timeout(CONNECT_TIMEOUT)
        .no_proxy()
}

fn is_loopback(url: &Url) -> bool {
    let host = url.host_str().unwrap_or_default().trim_matches(['[', ']']);
    host == "localhost" || host.parse().is_ok_and(|ip: IpAddr| ip.is_loopback())
}

impl Network {
    fn client(&self) -> Result<Client, String> {
        let extra = self.extra_certificates()?;
        let proxy = self.proxy()?;
        let builder = || builder().proxy(proxy.clone());
        // A slim container has no certificates, so Mozilla's serve there, as they do in Node.
        let with_bundled = |_| {
            let bundled = webpki_root_certs::TLS_SERVER_ROOT_CERTS.iter();
            let bundled = bundled.filter_map(|root| Certificate::from_der(root).ok());
            builder()
                .tls_certs_only(bundled.chain(extra.clone()))
                .build()
        };
        (builder().tls_certs_merge(extra.clone()).build())
            .or_else(with_bundled)
            .map_err(|error| with_causes(&error))
    }

    fn extra_certificates(&self) -> Result<Vec<Certificate>, String> {
        let Some(file) = &self.extra_certificates else {
            return Ok(Vec::new());
        };
        let blame = |cause| format!("{EXTRA_CERTIFICATES} names {file:?}: {cause}");
        let pem = std::fs::read(file).map_err(|error| blame(error.to_string()))?;
        match Certificate::from_pem_bundle(pem.trim_prefix("\u{feff}".as_bytes())) {
            Ok(found) if found.is_empty() => Err(blame("it holds no PEM certificate".into())),
            found => found.map_err(|error| blame(with_causes(&error))),
        }
    }

    fn proxy(&self) -> Result<Proxy, String> {
        let named = || self.http_proxy.iter().chain(&self.https_proxy);
        if named().any(|proxy| Proxy::all(proxy).is_err()) {
            // The cause would quote the URL, with its password.
            return Err("a proxy variable does not hold a proxy's URL".into());
        }
        let direct = ["localhost", "127.0.0.0/8", "::1"].into_iter();
        let direct: Vec<_> = direct.chain(self.exempt()).collect();
        let network = self.clone();
        let proxy = Proxy::custom(move |url| network.proxy_for(url).cloned());
        Ok(proxy.no_proxy(NoProxy::from_string(&direct.join(","))))
    }

    /// The entries of `NO_PROXY`. Each also stands for its subdomains, however it is written.
    fn exempt(&self) -> impl Iterator<Item = &str> {
        (self.no_proxy.iter())
            .flat_map(|list| list.split([',', ' ']))
            .map(|entry| entry.trim().trim_prefix("*.").trim_prefix('.'))
            .filter(|entry| !entry.is_empty())
    }

    /// Applies the entries that reqwest does not: those with a port, and `*` for an IP address.
    fn proxy_for(&self, url: &Url) -> Option<&String> {
        let address = format!(".{}:{}", url.host_str()?, url.port_or_known_default()?);
        let covers =
            |entry: &str| entry == "*" || address.ends_with(&format!(".{}", entry.to_lowercase()));
        match url.scheme() {
            _ if self.exempt().any(covers) => None,
            "https" => self.https_proxy.as_ref(),
            _ => self.http_proxy.as_ref(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn network(no_proxy: &str) -> Network {
        Network {
            http_proxy: Some("plain:1".into()),
            https_proxy: Some("secure:1".into()),
            no_proxy: Some(no_proxy.into()),
            extra_certificates: None,
        }
    }

    #[test]
    fn no_proxy_takes_ports_spaces_and_wildcards() {
        for (no_proxy, url, expected) in [
            ("", "http://a.test", Some("plain:1")),
            ("a.test:8443", "https://a.test", Some("secure:1")),
            ("a.test:443", "https://extra.test", Some("secure:1")),
            ("b.test A.test:443", "https://a.test", None),
            ("b.test, *.a.test:81", "http://x.a.test:81", None),
            ("*", "http://192.0.2.1", None),
        ] {
            let network = network(no_proxy);
            let proxy = network.proxy_for(&url.parse().unwrap());
            assert_eq!(proxy.map(String::as_str), expected, "{no_proxy} {url}");
        }
    }

    #[test]
    fn the_homes_dotenv_can_name_a_proxy() {
        let home = tempfile::tempdir().unwrap();
        std::fs::write(home.path().join(".env"), "ALL_PROXY=stored:1\r\n").unwrap();
        let blank = ["http_proxy", "https_proxy"].map(|name| (name.into(), String::new()));
        let config = Config {
            env: Some(blank.into()),
            ..Config::default()
        };
        let inherited = std::env::var("all_proxy").or(std::env::var("ALL_PROXY"));
        let network = Clients::new(&config, home.path()).network;
        assert_eq!(
            network.https_proxy,
            inherited.ok().or(Some("stored:1".into()))
        );
    }

    #[test]
    fn an_unusable_variable_is_named() {
        let file = tempfile::NamedTempFile::new().unwrap();
        let mut network = network("");
        network.extra_certificates = file.path().to_str().map(Into::into);
        assert!(network.client().unwrap_err().contains(EXTRA_CERTIFICATES));
        network.http_proxy = Some("http://ann:SECRET@[".into());
        let problem = network.proxy().unwrap_err();
        assert!(problem.contains("proxy") && !problem.contains("SECRET"));
    }
}
