//! Reads a repository's settings without running git, which would obey them.

/// The last value of `key`. The keys that dshkit asks for each belong to one section only.
pub(crate) fn setting(config: &str, key: &str) -> Option<String> {
    config.lines().rev().find_map(|line| {
        let (name, value) = line.split_once('=')?;
        let value = match value.trim().strip_prefix('"') {
            Some(quoted) => quoted.split('"').next()?,
            None => value.split(['#', ';']).next()?.trim(),
        };
        name.trim().eq_ignore_ascii_case(key).then(|| value.into())
    })
}
