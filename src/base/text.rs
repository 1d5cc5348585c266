//! Escapes and truncates untrusted text for display.

/// A regular expression that is compiled once.
macro_rules! static_regex {
    ($pattern:expr) => {{
        static COMPILED: std::sync::LazyLock<::regex::Regex> =
            std::sync::LazyLock::new(|| ::regex::Regex::new($pattern).expect("a constant pattern"));
        &*COMPILED
    }};
}
pub(crate) use static_regex as regex;

/// Escapes the control characters that a terminal would act on. Line breaks and tabs stay.
pub fn printable(text: &str) -> String {
    escape(text, |character| !matches!(character, '\n' | '\t'))
}

/// Like `printable`, but also escapes line breaks and tabs.
pub fn one_line(text: &str) -> String {
    escape(text, |_| true)
}

fn escape(text: &str, applies: impl Fn(char) -> bool) -> String {
    let mut escaped = String::with_capacity(text.len());
    for character in text.chars() {
        if character.is_control() && applies(character) {
            escaped.extend(character.escape_default());
        } else {
            escaped.push(character);
        }
    }
    escaped
}

/// Removes a terminal's colour codes, and the carriage returns before line breaks.
pub fn without_colours(text: &str) -> std::borrow::Cow<'_, str> {
    regex!("\x1b\\[[0-9;]*m|\r(\n)").replace_all(text, "$1")
}

/// Removes a byte-order mark, and converts CRLF and CR line endings to LF.
pub fn normalize_newlines(text: &str) -> String {
    text.trim_start_matches('\u{feff}').replace("\r\n", "\n").replace('\r', "\n")
}

/// Splits a text after `limit` characters.
pub fn split_chars(text: &str, limit: usize) -> (&str, &str) {
    text.split_at(text.char_indices().nth(limit).map_or(text.len(), |(at, _)| at))
}

/// The start of a text, to quote in a message.
pub fn excerpt(text: &str, limit: usize) -> String {
    match split_chars(text.trim(), limit) {
        (all, "") => all.into(),
        (start, _) => format!("{start}…"),
    }
}

/// The end of a text, to quote in a message.
pub fn tail(text: &str, limit: usize) -> String {
    let text = text.trim();
    match text.char_indices().nth_back(limit) {
        Some((at, _)) => format!("…{}", &text[at..]),
        None => text.into(),
    }
}

/// `1 task`, `2 tasks`.
pub fn pluralize(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}
