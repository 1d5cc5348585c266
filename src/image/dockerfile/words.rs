//! Splits arguments into words.

use std::ops::Range;

/// A word as it was written, with its quotes and escapes.
pub struct Word<'a> {
    pub range: Range<usize>,
    pub text: &'a str,
}

/// The words of `text` from the byte `start` on. Whitespace that is quoted or escaped is kept.
pub fn split(text: &str, start: usize, escape: char) -> impl Iterator<Item = Word<'_>> {
    let mut chars = text[start..].char_indices().map(move |(at, c)| (start + at, c)).peekable();
    std::iter::from_fn(move || {
        while chars.next_if(|(_, c)| c.is_whitespace()).is_some() {}
        let first = chars.peek()?.0;
        let mut quote = None;
        while let Some((_, c)) = chars.next_if(|(_, c)| quote.is_some() || !c.is_whitespace()) {
            if quote == Some(c) {
                quote = None;
            } else if c == escape && quote != Some('\'') {
                chars.next();
            } else if quote.is_none() && matches!(c, '"' | '\'') {
                quote = Some(c);
            }
        }
        let range = first..chars.peek().map_or(text.len(), |(at, _)| *at);
        Some(Word { text: &text[range.clone()], range })
    })
}

/// Removes quotes and escapes, and leaves variables as they are.
pub fn unquote(word: &str, escape: char) -> String {
    let mut chars = word.chars();
    let mut plain = String::new();
    let mut quote = None;
    while let Some(c) = chars.next() {
        if quote == Some(c) {
            quote = None;
        } else if c == escape {
            plain.extend(chars.next());
        } else if quote.is_none() && matches!(c, '"' | '\'') {
            quote = Some(c);
        } else {
            plain.push(c);
        }
    }
    plain
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;

    proptest! {
        #![proptest_config(crate::testing::seeded())]

        #[test]
        fn quoted_words_are_split_and_unquoted_again(
            words in prop::collection::vec(r#"[a é\t"'\\$]{0,6}"#, 0..5),
        ) {
            let escape = |word: &String| word.replace('\\', r"\\").replace('"', "\\\"");
            let line: String = words.iter().map(|it| format!("\"{}\" \t", escape(it))).collect();
            let found: Vec<_> = split(&line, 0, '\\').map(|it| unquote(it.text, '\\')).collect();
            prop_assert_eq!(found, words);
        }
    }
}
