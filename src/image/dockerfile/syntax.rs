//! Finds the images that a Dockerfile names, so that they are mapped and pulled like any other.

use crate::image::is_valid_reference;
use anyhow::{Result, ensure};
use regex::{Captures, Match, Regex};
use std::collections::HashMap;
use std::ops::Range;
use std::sync::LazyLock;

const CLASSIC_FLAGS: [&str; 3] = ["--from=", "--chown=", "--platform="];

fn pattern(text: &str) -> Regex {
    Regex::new(text).expect("the pattern is fixed")
}

/// An instruction and its arguments, with continued lines and the comments among them.
static INSTRUCTION: LazyLock<Regex> = LazyLock::new(|| {
    pattern(r"(?m)^[ \t]*([A-Za-z]+)((?:[^\n]*\\[ \t\r]*\n(?:[ \t\r]*(?:#[^\n]*)?\n)*)*[^\n]*)")
});
static WORD: LazyLock<Regex> = LazyLock::new(|| pattern(r"[^\s\\]+"));
static SYNTAX_LINE: LazyLock<Regex> =
    LazyLock::new(|| pattern(r"(?im)^[ \t]*#[ \t]*syntax[ \t]*=.*"));
static SOURCE: LazyLock<Regex> = LazyLock::new(|| pattern(r"[-=,]from=([^,]+)"));
static HEREDOC: LazyLock<Regex> =
    LazyLock::new(|| pattern(r#"\s\d?<<-?[ \t]*["']?([A-Za-z_]\w*)["']?"#));
/// The classic builder leaves these empty.
static PLATFORM_VARIABLE: LazyLock<Regex> =
    LazyLock::new(|| pattern("(TARGET|BUILD)(ARCH|OS|PLATFORM|VARIANT)"));
static VARIABLE: LazyLock<Regex> =
    LazyLock::new(|| pattern(r"\$(?:(\w+)|\{(\w+)(?::-([^}]*))?\})"));

#[derive(Debug, Clone, Default)]
pub struct Outline {
    text: String,
    /// Where each image is named, and its name with the variables filled in.
    images: Vec<(Range<usize>, String)>,
    pub copies_files: bool,
    /// The patterns that `COPY` and `ADD` take from the context.
    pub sources: Vec<String>,
    pub adds_url: bool,
    pub needs_buildkit: bool,
    pub has_workdir: bool,
}

/// The words of a text, each with its place in the file.
fn words_of(arguments: Match<'_>) -> Vec<(Range<usize>, &str)> {
    let start = arguments.start();
    let words = WORD.find_iter(arguments.as_str());
    words.map(|word| (start + word.start()..start + word.end(), word.as_str())).collect()
}

/// The place of the stage or image in `--from=NAME` or `--mount=from=NAME,...`.
fn source_in((place, flag): &(Range<usize>, &str)) -> Option<Range<usize>> {
    let name = SOURCE.captures(flag)?.get(1)?;
    Some(place.start + name.start()..place.start + name.end())
}

impl Outline {
    pub fn read(text: &str) -> Result<Self> {
        // It would have the daemon fetch a parser, past the logins and `image_map`.
        let text = &*SYNTAX_LINE.replace_all(text.trim_start_matches('\u{feff}'), "#");
        let needs_buildkit = PLATFORM_VARIABLE.is_match(text);
        let mut outline = Self { text: text.into(), needs_buildkit, ..Self::default() };
        let (mut variables, mut stages) = (HashMap::new(), vec!["scratch".to_string()]);
        let (mut at, mut has_begun, mut has_user) = (0, false, false);
        while let Some(found) = INSTRUCTION.captures_at(text, at) {
            let arguments = found.get(2).expect("the group always takes part");
            at = after_heredocs(text, arguments.end(), arguments.as_str());
            let words = words_of(arguments);
            let (flags, operands) =
                words.split_at(words.iter().take_while(|(_, it)| it.starts_with("--")).count());
            let is_classic =
                |(_, flag): &(_, &str)| CLASSIC_FLAGS.iter().any(|it| flag.starts_with(it));
            outline.needs_buildkit |= at > arguments.end()
                || !found[1].eq_ignore_ascii_case("HEALTHCHECK") && !flags.iter().all(is_classic);

            let mut named: Vec<_> = flags.iter().filter_map(source_in).collect();
            if named.is_empty()
                && ["COPY", "ADD"].iter().any(|it| found[1].eq_ignore_ascii_case(it))
            {
                let words = operands.iter().flat_map(|(_, it)| it.split(['[', ']', '"', ',']));
                let mut words: Vec<_> =
                    words.filter(|it| !it.is_empty()).map(String::from).collect();
                // The last is the destination.
                words.pop();
                outline.sources.extend(words);
            }
            let mut stage = None;
            match found[1].to_uppercase().as_str() {
                "ARG" if !has_begun => {
                    for (name, value) in operands.iter().filter_map(|(_, it)| it.split_once('=')) {
                        variables.insert(name, expand(value, &variables));
                    }
                }
                "FROM" => {
                    has_begun = true;
                    named.extend(operands.first().map(|(place, _)| place.clone()));
                    stage = operands.get(2).map(|(_, name)| name.to_lowercase());
                }
                "COPY" => outline.copies_files |= named.is_empty(),
                "ADD" => {
                    outline.copies_files = true;
                    // A variable may hold a URL too.
                    outline.adds_url |=
                        operands.iter().rev().skip(1).any(|it| it.1.contains([':', '$']));
                }
                "USER" => has_user = true,
                // The classic builder makes the folder root's, and BuildKit the user's.
                "WORKDIR" => {
                    outline.has_workdir = true;
                    outline.needs_buildkit |= has_user;
                }
                "RUN" => outline.copies_files |= !flags.is_empty(),
                _ => {}
            }
            for place in named {
                let name = expand(&text[place.clone()], &variables);
                if !stages.contains(&name.to_lowercase()) && name.parse::<u32>().is_err() {
                    ensure!(
                        is_valid_reference(&name),
                        "`{}` is not a valid image reference",
                        &text[place]
                    );
                    outline.images.push((place, name));
                }
            }
            stages.extend(stage);
        }
        ensure!(has_begun, "it has no FROM line");
        Ok(outline)
    }

    /// The text with each image renamed, and the new names.
    pub fn with_images(&self, rename: impl Fn(&str) -> String) -> (String, Vec<String>) {
        let (mut text, mut names) = (self.text.clone(), Vec::new());
        for (place, name) in self.images.iter().rev() {
            names.insert(0, rename(name));
            text.replace_range(place.clone(), &names[0]);
        }
        (text, names)
    }
}

fn expand(word: &str, variables: &HashMap<&str, String>) -> String {
    let value = |found: &Captures| {
        let name = found.get(1).or(found.get(2)).map_or("", |name| name.as_str());
        let set = variables.get(name).map(String::as_str).filter(|value| !value.is_empty());
        set.or(found.get(3).map(|fallback| fallback.as_str())).unwrap_or_default().to_string()
    };
    VARIABLE.replace_all(word.trim_matches(['"', '\'']), value).into()
}

/// A here-document's lines are no instructions, though Python's `from` looks like one.
fn after_heredocs(text: &str, mut at: usize, arguments: &str) -> usize {
    for found in HEREDOC.captures_iter(arguments) {
        let mut end = at;
        let mut lines = text[at..].split_inclusive('\n').inspect(|line| end += line.len());
        if lines.any(|line| line.trim() == &found[1]) {
            at = end;
        }
    }
    at
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_images_are_renamed() {
        let text = "# FROM comment\nARG V=3.12\nfrom --platform=linux/amd64 \\\n  python:${V} AS One\n\
            RUN python -c 'pass; \\\n# note\nfrom os import path'\nRUN python <<EOF\nfrom sys import argv\nEOF\n\
            FROM one\nCOPY --from=tools:1 /a /b\nCOPY --from=0 /a /b\nFROM scratch\n";
        let outline = Outline::read(text).unwrap();
        let (renamed, names) = outline.with_images(|name| format!("m/{name}"));
        assert_eq!(names, ["m/python:3.12", "m/tools:1"]);
        assert_eq!(
            renamed,
            text.replace("python:${V}", "m/python:3.12").replace("=tools", "=m/tools")
        );
        assert!(!outline.copies_files && !outline.adds_url);
        assert!(Outline::read("FROM a\nADD https://example.invalid/a /a").unwrap().adds_url);
        assert!(outline.needs_buildkit);
        assert!(!Outline::read("FROM a\nCOPY --chown=1 a /\nRUN ls --all").unwrap().needs_buildkit);
        for lines in
            ["USER u\nWORKDIR /w", "ARG TARGETARCH", "RUN cat << 'E'\nfrom os import path\nE"]
        {
            let outline = Outline::read(&format!("FROM a\n{lines}")).unwrap();
            assert!(outline.needs_buildkit && outline.images.len() == 1, "{lines}");
        }
        let mounted = Outline::read("FROM a\nRUN --mount=from=b:1,target=/b ls").unwrap();
        assert_eq!(mounted.with_images(str::to_string).1, ["a", "b:1"]);
        assert!(Outline::read("FROM $UNSET").is_err());
        assert!(Outline::read("RUN true").is_err());
    }
}
