//! The variables of a build, and their expansion by BuildKit's rules.

use anyhow::{Context, Result, bail, ensure};
use regex::{NoExpand, Regex};
use std::collections::BTreeMap;
use std::iter::Peekable;
use std::str::Chars;

/// The limit on all variables together, and on what they may add to one word.
const MAX_BYTES: usize = 256 << 10;
const MAX_NESTING: usize = 32;

/// This machine's architecture, in Docker's notation.
pub fn architecture() -> &'static str {
    if cfg!(target_arch = "aarch64") { "arm64" } else { "amd64" }
}

#[derive(Debug, Clone, Default)]
pub struct Variables {
    values: BTreeMap<String, String>,
    bytes: usize,
}

impl Variables {
    /// The arguments that BuildKit defines by itself.
    pub fn for_platform() -> Self {
        let architecture = architecture();
        let platform = format!("linux/{architecture}");
        let mut values = BTreeMap::new();
        for side in ["BUILD", "TARGET"] {
            for (name, value) in
                [("PLATFORM", &*platform), ("OS", "linux"), ("ARCH", architecture), ("VARIANT", "")]
            {
                values.insert(format!("{side}{name}"), value.to_string());
            }
        }
        let bytes = values.iter().map(|(name, value)| name.len() + value.len()).sum();
        Self { values, bytes }
    }

    pub fn get(&self, name: &str) -> Option<&str> {
        self.values.get(name).map(String::as_str)
    }

    pub fn set(&mut self, name: &str, value: &str) -> Result<()> {
        ensure!(!name.is_empty(), "a variable's name is empty");
        let replaced = self.get(name).map_or(0, |old| name.len() + old.len());
        let bytes = self.bytes - replaced + name.len() + value.len();
        ensure!(bytes <= MAX_BYTES, "the variables are over {} KB in all", MAX_BYTES >> 10);
        self.bytes = bytes;
        self.values.insert(name.into(), value.into());
        Ok(())
    }

    pub fn to_pairs(&self) -> Vec<(String, String)> {
        self.values.clone().into_iter().collect()
    }

    /// Replaces the variables in a word, and removes its quotes and escapes.
    pub fn expand(&self, word: &str, escape: char) -> Result<String> {
        Expander::new(self, word, escape, true).until(None, false)
    }

    /// Like `expand`, but quotes are ordinary characters.
    pub fn expand_heredoc(&self, content: &str) -> Result<String> {
        Expander::new(self, content, '\\', false).until(None, false)
    }
}

struct Expander<'a> {
    variables: &'a Variables,
    chars: Peekable<Chars<'a>>,
    escape: char,
    reads_quotes: bool,
    depth: usize,
    /// How many more bytes may be substituted.
    budget: usize,
}

impl<'a> Expander<'a> {
    fn new(variables: &'a Variables, text: &'a str, escape: char, reads_quotes: bool) -> Self {
        let chars = text.chars().peekable();
        Self { variables, chars, escape, reads_quotes, depth: 0, budget: MAX_BYTES }
    }

    /// Expands up to the `end` character, or else to the end of the text.
    fn until(&mut self, end: Option<char>, keeps_escapes: bool) -> Result<String> {
        let mut result = String::new();
        while let Some(c) = self.chars.next() {
            match c {
                _ if Some(c) == end => return Ok(result),
                '$' => result += &self.substitution()?,
                '\'' if self.reads_quotes => self.single_quoted(&mut result)?,
                '"' if self.reads_quotes => self.double_quoted(&mut result)?,
                _ if c == self.escape => {
                    if keeps_escapes {
                        result.push('\\');
                    }
                    result.extend(self.chars.next());
                }
                _ => result.push(c),
            }
        }
        match end {
            Some(end) => bail!("a `${{` has no matching `{end}`"),
            None => Ok(result),
        }
    }

    fn single_quoted(&mut self, result: &mut String) -> Result<()> {
        loop {
            match self.chars.next().context("a single quote is not closed")? {
                '\'' => return Ok(()),
                c => result.push(c),
            }
        }
    }

    fn double_quoted(&mut self, result: &mut String) -> Result<()> {
        let escape = self.escape;
        loop {
            match self.chars.next().context("a double quote is not closed")? {
                '"' => return Ok(()),
                '$' => *result += &self.substitution()?,
                c if c == escape => {
                    let escaped = self.chars.next_if(|next| ['"', '$', escape].contains(next));
                    result.push(escaped.unwrap_or(c));
                }
                c => result.push(c),
            }
        }
    }

    /// Expands what follows a `$`.
    fn substitution(&mut self) -> Result<String> {
        let value = if self.chars.next_if_eq(&'{').is_some() {
            self.depth += 1;
            ensure!(self.depth <= MAX_NESTING, "`${{` is nested over {MAX_NESTING} deep");
            let value = self.braced()?;
            self.depth -= 1;
            value
        } else {
            match self.name().as_str() {
                "" => return Ok("$".into()),
                name => self.variables.get(name).unwrap_or_default().into(),
            }
        };
        self.spend(value.len())?;
        Ok(value)
    }

    fn spend(&mut self, bytes: usize) -> Result<()> {
        let too_long = || format!("the variables expand to over {} KB", MAX_BYTES >> 10);
        self.budget = self.budget.checked_sub(bytes).with_context(too_long)?;
        Ok(())
    }

    fn name(&mut self) -> String {
        if let Some(special) = self.chars.next_if(|c| "@*#?-$!".contains(*c)) {
            return special.into();
        }
        let is_number = self.chars.peek().is_some_and(char::is_ascii_digit);
        let belongs = |c: &char| {
            if is_number { c.is_ascii_digit() } else { c.is_alphanumeric() || *c == '_' }
        };
        std::iter::from_fn(|| self.chars.next_if(belongs)).collect()
    }

    /// Expands what follows a `${`.
    fn braced(&mut self) -> Result<String> {
        let name = self.name();
        ensure!(!name.is_empty(), "a `${{` is not followed by a variable's name");
        let has_colon = self.chars.next_if_eq(&':').is_some();
        let value = self.variables.get(&name).filter(|value| !(has_colon && value.is_empty()));
        let text = value.unwrap_or_default();
        let operator = self.chars.next().context("a `${` has no matching `}`")?;
        match operator {
            '-' | '+' | '?' => {
                let word = self.until(Some('}'), false)?;
                match (operator, value) {
                    ('-', None) | ('+', Some(_)) => Ok(word),
                    ('?', None) if word.is_empty() => bail!("{name} must have a value"),
                    ('?', None) => bail!("{name}: {word}"),
                    _ => Ok(text.into()),
                }
            }
            '}' if !has_colon => Ok(text.into()),
            '#' | '%' if !has_colon => {
                let is_longest = self.chars.next_if_eq(&operator).is_some();
                let pattern = pattern_to_regex(&self.until(Some('}'), true)?);
                // What is kept is as long as possible, unless the operator is doubled.
                let kept = if is_longest { "(.*?)" } else { "(.*)" };
                let whole = match operator {
                    '#' if is_longest => format!("^{pattern}(.*)$"),
                    '#' => format!("(?U)^{pattern}(.*)$"),
                    _ => format!("^{kept}{pattern}$"),
                };
                Ok(Regex::new(&whole)?.replace(text, "$1").into())
            }
            '/' if !has_colon => self.replace_in(text),
            _ => bail!("the modifier after `${{{name}` is not supported"),
        }
    }

    fn replace_in(&mut self, text: &str) -> Result<String> {
        let limit = if self.chars.next_if_eq(&'/').is_some() { usize::MAX } else { 1 };
        let pattern = Regex::new(&pattern_to_regex(&self.until(Some('/'), true)?))?;
        let replacement = self.until(Some('}'), true)?;
        self.spend(pattern.find_iter(text).take(limit).count() * replacement.len())?;
        Ok(pattern.replacen(text, limit, NoExpand(&replacement)).into())
    }
}

/// Converts a pattern in which only `*`, `?` and `\` are special.
fn pattern_to_regex(pattern: &str) -> String {
    let mut chars = pattern.chars();
    let mut regex = String::new();
    while let Some(c) = chars.next() {
        match c {
            '*' => regex += ".*",
            '?' => regex += ".",
            '\\' => regex += &regex::escape(&chars.next().unwrap_or(c).to_string()),
            _ => regex += &regex::escape(&c.to_string()),
        }
    }
    regex
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;

    fn expand(word: &str, value: &str) -> Result<String> {
        let mut variables = Variables::default();
        variables.set("V", value)?;
        variables.set("EMPTY", "")?;
        variables.expand(word, '\\')
    }

    #[test]
    fn quotes_and_modifiers_follow_buildkit() {
        for (word, expected) in [
            (r#"$V ${V}x $Vx '$V' "$V" \$V $ $1a"#, "a.b.c a.b.cx  $V a.b.c $V $ a"),
            (r#""\a\"\$\\" '\' \a"#, r#"\a"$\ \ a"#),
            ("${EMPTY-x}|${EMPTY:-x}|${UNSET-x}|${V:-x}", "|x|x|a.b.c"),
            ("${EMPTY+x}|${EMPTY:+x}|${UNSET+x}|${V:+${UNSET:-'}'}}", "x|||}"),
            ("${V#*.} ${V##*.} ${V%.*} ${V%%.*} ${V#x}", "b.c c a.b a a.b.c"),
            ("${V/./-} ${V//./} ${V/?.?/x}", "a-b.c abc x.c"),
        ] {
            assert_eq!(expand(word, "a.b.c").unwrap(), expected, "{word}");
        }
    }

    #[test]
    fn malformed_words_are_rejected() {
        for word in ["'a", "\"a", "${V", "${}", "${V:1}", "${V:-a", "${EMPTY:?}", "${UNSET?why}"] {
            assert!(expand(word, "a").is_err(), "{word}");
        }
    }

    #[test]
    fn expansion_is_bounded() {
        let long = "a".repeat(100_000);
        for word in ["$V$V$V", "${V//a/$V}", &"${V:-".repeat(100_000)] {
            assert!(expand(word, &long).is_err());
        }
    }

    /// Asks bash, whose rules BuildKit copies for these forms.
    fn expand_in_bash(words: &[String], value: &str) -> Vec<String> {
        let script = format!("EMPTY=; printf '%s\\n' \"{}\"", words.join("\" \""));
        let mut bash = std::process::Command::new("bash");
        let output = bash.args(["-c", &script]).env("V", value).output().unwrap();
        String::from_utf8(output.stdout).unwrap().lines().map(Into::into).collect()
    }

    proptest! {
        #![proptest_config(ProptestConfig { cases: 64, ..crate::testing::seeded() })]

        #[test]
        fn modifiers_agree_with_bash(
            value in "[ab.]{1,6}",
            words in prop::collection::vec(
                r"\$\{(V|EMPTY|UNSET)(##?|%%?|:?[-+])[ab.*?]{0,3}\}|\$\{V//?[ab.?]{1,2}/x?\}",
                1..20,
            ),
        ) {
            let ours: Vec<_> = words.iter().map(|word| expand(word, &value).unwrap()).collect();
            prop_assert_eq!(ours, expand_in_bash(&words, &value));
        }

        #[test]
        fn a_value_is_never_expanded_again(value in r#"[V${}'"\\ é]{0,12}"#) {
            for word in ["$V", "\"${V}\"", "${UNSET:-$V}"] {
                prop_assert_eq!(&expand(word, &value).unwrap(), &value);
            }
        }

        #[test]
        fn escaped_text_expands_to_itself(text in r#"[V${}'"\\ é]{0,12}"#) {
            let escaped: String = text.chars().flat_map(|c| ['\\', c]).collect();
            prop_assert_eq!(expand(&escaped, "x").unwrap(), text);
        }
    }
}
