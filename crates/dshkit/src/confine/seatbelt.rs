//! Enforces a table on macOS, with Seatbelt. This has not been run on a Mac.
//!
//! There are no mounts, so what is out of reach is forbidden instead of missing. Nor can a session have
//! a loopback of its own: the only one is the host's, so without the network it has none.

use std::fmt::Write;
use std::path::{Path, PathBuf};

use super::table::Access;
use super::{CommandLine, Enforced};

const PROGRAM: &str = "/usr/bin/sandbox-exec";

/// What any program needs. The services are those for user names and logging.
const BASE: &str = r#"(version 1)
(deny default)
(allow process-exec process-fork pseudo-tty ipc-posix-sem system-socket)
(allow signal process-info* (target same-sandbox))
(allow sysctl-read)
(deny sysctl-read (sysctl-name-prefix "kern.procargs"))
(allow file-read* (literal "/") (subpath "/dev/fd") (regex #"^/dev/u?random$"))
(allow file-read* file-write* file-ioctl (subpath "/dev/fd") (regex #"^/dev/(null|zero|tty|ptmx|dtracehelper)$"))
(allow file-read* file-write* file-ioctl (require-all (regex #"^/dev/ttys[0-9]+$") (extension "com.apple.sandbox.pty")))
(allow file-ioctl (regex #"^/dev/ttys[0-9]+$"))
(allow mach-lookup (global-name "com.apple.system.opendirectoryd.libinfo" "com.apple.system.logger"
  "com.apple.logd" "com.apple.system.notification_center" "com.apple.bsd.dirhelper"))
"#;

/// The services are those for names, proxies and certificates.
const NETWORK: &str = r#"(allow network-outbound (remote ip) (literal "/private/var/run/mDNSResponder"))
(allow network-bind network-inbound (local ip))
(allow mach-lookup (global-name "com.apple.dnssd.service" "com.apple.trustd.agent" "com.apple.ocspd"
  "com.apple.SystemConfiguration.configd" "com.apple.SystemConfiguration.DNSConfiguration"))
"#;

pub(super) struct Sandbox;

impl Sandbox {
    pub(super) fn new(_find: impl Fn(&str) -> Option<PathBuf>) -> Result<Self, String> {
        match cfg!(target_os = "macos") && Path::new(PROGRAM).exists() {
            true => Ok(Self),
            false => Err("this system cannot limit what a command reads. Use Linux with bubblewrap, or macOS".into()),
        }
    }

    pub(super) fn shares_loopback(&mut self) -> bool {
        false
    }

    pub(super) fn command_line(&mut self, enforced: Enforced) -> CommandLine {
        let mut profile = BASE.to_owned() + if enforced.network { NETWORK } else { "" };
        let mut argv = vec![PROGRAM.to_owned()];
        // The last rule that matches wins, and the table has a folder before what it holds.
        let entries = enforced
            .table
            .entries()
            .filter(|(path, _)| *path != Path::new("/dev"));
        for (number, (path, entry)) in entries.enumerate() {
            // As a parameter, no path can be read as a part of the profile.
            argv.extend(["-D".into(), format!("P{number}={}", path.display())]);
            let path = format!("(param \"P{number}\")");
            let is_writable =
                entry.access == Access::Private || entry.access == Access::Write && enforced.writes;
            let rules = match entry.access {
                Access::Hidden => format!("(deny file-read* file-write* (subpath {path}))"),
                Access::Link => format!("(allow file-read* (literal {path}))"),
                // Like a mount point, it cannot be renamed.
                _ if is_writable => format!(
                    "(allow file-read* file-write* network-bind network-outbound (subpath {path}))\
                     (deny file-write-unlink (literal {path}))"
                ),
                _ => format!(
                    "(allow file-read* (subpath {path}))(deny file-write* (subpath {path}))"
                ),
            };
            let _ = writeln!(
                profile,
                "{rules}(allow file-read-metadata (path-ancestors {path}))"
            );
        }
        argv.extend(["-p".into(), profile]);
        // The system takes the loader's variables from a program of its own, such as this one.
        CommandLine {
            argv,
            env: enforced.variables,
            folder_option: None,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::super::table::Table;
    use super::*;

    #[test]
    fn paths_stay_out_of_the_profile_and_inner_rules_come_last() {
        let mut table = Table::default();
        table.set("/w\")(allow default)/home".as_ref(), Access::Hidden, "");
        table.set("/w\")(allow default)".as_ref(), Access::Write, "");
        for (writes, network) in [(true, false), (false, true)] {
            let enforced = Enforced {
                search_needs: None,
                table: &table,
                variables: Default::default(),
                network,
                writes,
            };
            let argv = Sandbox.command_line(enforced).argv;
            let profile = argv.last().unwrap();
            assert_eq!(argv[2], "P0=/w\")(allow default)");
            assert!(!profile.contains("(allow default)"));
            assert_eq!(profile.matches('(').count(), profile.matches(')').count());
            assert_eq!(profile.contains("(remote ip)"), network);
            assert_eq!(
                profile.contains("(allow file-read* file-write* network-bind"),
                writes
            );
            assert!(
                profile
                    .lines()
                    .last()
                    .unwrap()
                    .starts_with("(deny file-read* file-write* (subpath (param \"P1\")))")
            );
        }
    }
}
