//! The `NAME=value` lines of a `.env` file.

/// Each pair, or `None` for a line that is not one. Values are taken as written, as the runtime and
/// editors take them: a password may well hold `$`.
pub(crate) fn pairs(text: &str) -> Vec<Option<(String, String)>> {
    // The library would put a variable's value in its place, so it is shown a stand-in.
    let text = text.replace(r"\$", "\0").replace('$', "\0");
    let restore = |(name, value): (String, String)| (name, value.replace('\0', "$"));
    let lines = dotenvy::from_read_iter(text.as_bytes());
    lines.map(|line| line.ok().map(restore)).collect()
}
