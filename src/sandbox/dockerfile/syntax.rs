//! Finds the images that a Dockerfile names, so that they are mapped and pulled like any other.

use crate::sandbox::image_map::is_image_name;
use anyhow::{Result, ensure};
use regex::{Captures, Regex};
use std::collections::HashMap;
use std::ops::Range;
use std::sync::LazyLock;

fn pattern(text: &str) -> Regex {
    Regex::new(text).expect("the pattern is fixed")
}

/// An instruction and its arguments, with continued lines and the comments among them.
static INSTRUCTION: LazyLock<Regex> = LazyLock::new(|| {
    pattern(r"(?m)^[ \t]*([A-Za-z]+)((?:[^\n]*\\[ \t\r]*\n(?:[ \t\r]*(?:#[^\n]*)?\n)*)*[^\n]*)")
});
static WORD: LazyLock<Regex> = LazyLock::new(|| pattern(r"[^\s\\]+"));
static HEREDOC: LazyLock<Regex> = LazyLock::new(|| pattern(r#"\s\d?<<-?["']?([A-Za-z_]\w*)["']?"#));
static VARIABLE: LazyLock<Regex> =
    LazyLock::new(|| pattern(r"\$(?:(\w+)|\{(\w+)(?::-([^}]*))?\})"));

#[derive(Debug, Clone, Default)]
pub struct Outline {
    text: String,
    /// Where each image is named, and its name with the variables filled in.
    images: Vec<(Range<usize>, String)>,
    pub copies_files: bool,
    pub adds_url: bool,
}

impl Outline {
    pub fn read(text: &str) -> Result<Self> {
        let text = text.trim_start_matches('\u{feff}');
        let mut outline = Self { text: text.into(), ..Self::default() };
        let (mut variables, mut stages) = (HashMap::new(), vec!["scratch".to_string()]);
        let (mut at, mut has_begun) = (0, false);
        while let Some(found) = INSTRUCTION.captures_at(text, at) {
            let arguments = found.get(2).expect("the group always takes part");
            at = after_heredocs(text, arguments.end(), arguments.as_str());
            let words: Vec<_> = WORD.find_iter(arguments.as_str()).collect();
            let named = match found[1].to_uppercase().as_str() {
                "ARG" if !has_begun => {
                    for (name, value) in words.iter().filter_map(|it| it.as_str().split_once('=')) {
                        variables.insert(name, expand(value, &variables));
                    }
                    None
                }
                "FROM" => {
                    has_begun = true;
                    words.iter().find(|word| !word.as_str().starts_with("--")).map(|it| it.range())
                }
                "COPY" | "ADD" => {
                    let from = words.iter().find(|word| word.as_str().starts_with("--from="));
                    outline.copies_files |= from.is_none();
                    // A variable may hold a URL too.
                    let sources = &words[..words.len().saturating_sub(1)];
                    outline.adds_url |= found[1].eq_ignore_ascii_case("ADD")
                        && sources.iter().any(|word| {
                            !word.as_str().starts_with("--") && word.as_str().contains([':', '$'])
                        });
                    from.map(|word| word.start() + "--from=".len()..word.end())
                }
                "RUN" => {
                    outline.copies_files |= arguments.as_str().contains("--mount=");
                    None
                }
                _ => None,
            };
            if let Some(word) = named {
                let place = arguments.start() + word.start..arguments.start() + word.end;
                let name = expand(&text[place.clone()], &variables);
                if !stages.contains(&name.to_lowercase()) && name.parse::<u32>().is_err() {
                    ensure!(is_image_name(&name), "`{}` is not an image's name", &text[place]);
                    outline.images.push((place, name));
                }
            }
            if let [.., keyword, stage] = words.as_slice()
                && found[1].eq_ignore_ascii_case("FROM")
                && keyword.as_str().eq_ignore_ascii_case("AS")
            {
                stages.push(stage.as_str().to_lowercase());
            }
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
        assert!(Outline::read("FROM $UNSET").is_err());
        assert!(Outline::read("RUN true").is_err());
    }
}
