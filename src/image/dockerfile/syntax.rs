//! Scans a Dockerfile for the images that it uses, so that they are mapped and pulled like others.

use crate::image::is_valid_reference;
use anyhow::{Result, ensure};
use regex::{Captures, Match, Regex};
use std::collections::HashMap;
use std::ops::Range;
use std::sync::LazyLock;

const CLASSIC_FLAGS: [&str; 3] = ["--from=", "--chown=", "--platform="];

fn pattern(text: &str) -> Regex {
    Regex::new(text).expect("the pattern is a valid constant")
}

/// An instruction and its arguments, including continuation lines and comments between them.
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
pub struct ParsedDockerfile {
    text: String,
    /// The byte range of each image reference, and its value with variables expanded.
    images: Vec<(Range<usize>, String)>,
    pub copies_files: bool,
    /// The patterns that `COPY` and `ADD` take from the context.
    pub sources: Vec<String>,
    pub adds_url: bool,
    pub needs_buildkit: bool,
    pub has_workdir: bool,
}

/// Splits arguments into words, each with its byte range in the file.
fn words_of(arguments: Match<'_>) -> Vec<(Range<usize>, &str)> {
    let start = arguments.start();
    let words = WORD.find_iter(arguments.as_str());
    words.map(|word| (start + word.start()..start + word.end(), word.as_str())).collect()
}

/// The byte range of the stage or image in `--from=NAME` or `--mount=from=NAME,...`.
fn source_in((range, flag): &(Range<usize>, &str)) -> Option<Range<usize>> {
    let name = SOURCE.captures(flag)?.get(1)?;
    Some(range.start + name.start()..range.start + name.end())
}

impl ParsedDockerfile {
    pub fn read(text: &str) -> Result<Self> {
        // Drop `# syntax=`: the daemon would pull that frontend without credentials or `image_map`.
        let text = &*SYNTAX_LINE.replace_all(text.trim_start_matches('\u{feff}'), "#");
        let needs_buildkit = PLATFORM_VARIABLE.is_match(text);
        let mut parsed = Self { text: text.into(), needs_buildkit, ..Self::default() };
        let mut variables = HashMap::new();
        let mut stages = vec!["scratch".to_string()];
        let mut at = 0;
        let mut has_from = false;
        let mut has_user = false;
        while let Some(found) = INSTRUCTION.captures_at(text, at) {
            let arguments = found.get(2).expect("the group always matches");
            at = after_heredocs(text, arguments.end(), arguments.as_str());
            let words = words_of(arguments);
            let (flags, operands) =
                words.split_at(words.iter().take_while(|(_, word)| word.starts_with("--")).count());
            let is_classic =
                |(_, flag): &(_, &str)| CLASSIC_FLAGS.iter().any(|prefix| flag.starts_with(prefix));
            parsed.needs_buildkit |= at > arguments.end()
                || !found[1].eq_ignore_ascii_case("HEALTHCHECK") && !flags.iter().all(is_classic);

            let mut named: Vec<_> = flags.iter().filter_map(source_in).collect();
            if named.is_empty()
                && ["COPY", "ADD"].iter().any(|word| found[1].eq_ignore_ascii_case(word))
            {
                let words = operands.iter().flat_map(|(_, word)| word.split(['[', ']', '"', ',']));
                let mut words: Vec<_> =
                    words.filter(|word| !word.is_empty()).map(String::from).collect();
                // The last is the destination.
                words.pop();
                parsed.sources.extend(words);
            }
            let mut stage = None;
            match found[1].to_uppercase().as_str() {
                "ARG" if !has_from => {
                    for (name, value) in
                        operands.iter().filter_map(|(_, word)| word.split_once('='))
                    {
                        variables.insert(name, expand(value, &variables));
                    }
                }
                "FROM" => {
                    has_from = true;
                    named.extend(operands.first().map(|(range, _)| range.clone()));
                    stage = operands.get(2).map(|(_, name)| name.to_lowercase());
                }
                "COPY" => parsed.copies_files |= named.is_empty(),
                "ADD" => {
                    parsed.copies_files = true;
                    // A variable may hold a URL too.
                    parsed.adds_url |=
                        operands.iter().rev().skip(1).any(|(_, word)| word.contains([':', '$']));
                }
                "USER" => has_user = true,
                // The classic builder creates the directory as root, and BuildKit as the user.
                "WORKDIR" => {
                    parsed.has_workdir = true;
                    parsed.needs_buildkit |= has_user;
                }
                "RUN" => parsed.copies_files |= !flags.is_empty(),
                _ => {}
            }
            for range in named {
                let name = expand(&text[range.clone()], &variables);
                if !stages.contains(&name.to_lowercase()) && name.parse::<u32>().is_err() {
                    ensure!(
                        is_valid_reference(&name),
                        "`{}` is not a valid image reference",
                        &text[range]
                    );
                    parsed.images.push((range, name));
                }
            }
            stages.extend(stage);
        }
        ensure!(has_from, "the Dockerfile has no FROM line");
        Ok(parsed)
    }

    /// Renames each image, and returns the new text and the new names.
    pub fn with_images(&self, rename: impl Fn(&str) -> String) -> (String, Vec<String>) {
        let (mut text, mut names) = (self.text.clone(), Vec::new());
        for (range, name) in self.images.iter().rev() {
            names.insert(0, rename(name));
            text.replace_range(range.clone(), &names[0]);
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

/// Skips here-documents, whose lines can look like instructions, as Python's `from` does.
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

    fn parse(text: &str) -> ParsedDockerfile {
        ParsedDockerfile::read(text).unwrap()
    }

    #[test]
    fn only_images_are_renamed() {
        let text = "# FROM comment\nARG V=3.12\nfrom --platform=linux/amd64 \\\n  python:${V} AS One\n\
            RUN python -c 'pass; \\\n# note\nfrom os import path'\nRUN python <<EOF\nfrom sys import argv\nEOF\n\
            FROM one\nCOPY --from=tools:1 /a /b\nCOPY --from=0 /a /b\nFROM scratch\n";
        let parsed = ParsedDockerfile::read(text).unwrap();
        let (renamed, names) = parsed.with_images(|name| format!("m/{name}"));
        assert_eq!(names, ["m/python:3.12", "m/tools:1"]);
        assert_eq!(
            renamed,
            text.replace("python:${V}", "m/python:3.12").replace("=tools", "=m/tools")
        );
        assert!(!parsed.copies_files && !parsed.adds_url);
        assert!(parsed.needs_buildkit);
    }

    #[test]
    fn adding_a_url_is_detected() {
        assert!(parse("FROM a\nADD https://example.invalid/a /a").adds_url);
    }

    #[test]
    fn classic_flags_do_not_need_buildkit() {
        assert!(!parse("FROM a\nCOPY --chown=1 a /\nRUN ls --all").needs_buildkit);
    }

    #[test]
    fn features_that_the_classic_builder_lacks_need_buildkit() {
        for lines in
            ["USER u\nWORKDIR /w", "ARG TARGETARCH", "RUN cat << 'E'\nfrom os import path\nE"]
        {
            let parsed = parse(&format!("FROM a\n{lines}"));
            assert!(parsed.needs_buildkit && parsed.images.len() == 1, "{lines}");
        }
    }

    #[test]
    fn the_source_of_a_mount_is_an_image() {
        let mounted = parse("FROM a\nRUN --mount=from=b:1,target=/b ls");
        assert_eq!(mounted.with_images(str::to_string).1, ["a", "b:1"]);
    }

    #[test]
    fn an_image_that_expands_to_nothing_is_rejected() {
        assert!(ParsedDockerfile::read("FROM $UNSET").is_err());
    }

    #[test]
    fn a_dockerfile_without_from_is_rejected() {
        assert!(ParsedDockerfile::read("RUN true").is_err());
    }
}
