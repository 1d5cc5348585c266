//! Scans a Dockerfile for the images that it uses, so that they are mapped and pulled like others.

use super::parser::{self, Instruction};
use super::variables::Variables;
use crate::base::text::regex;
use crate::image::is_valid_reference;
use anyhow::{Context, Result, ensure};
use std::collections::HashSet;
use std::ops::Range;

const CLASSIC_FLAGS: [&str; 3] = ["from", "chown", "platform"];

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

/// Undoes what Windows editors add, and drops `# syntax=`: the daemon would pull that frontend
/// without credentials or `image_map`. Every instruction stays on its line.
fn normalize(text: &str) -> String {
    let text = text.trim_start_matches('\u{feff}');
    let has_crlf = text.split('\n').next().is_some_and(|first| first.ends_with('\r'));
    let text = if has_crlf { text.replace("\r\n", "\n") } else { text.into() };

    let is_syntax = |line: &str| parser::directive(line).is_some_and(|(name, _)| name == "syntax");
    let mut lines: Vec<_> = text.split('\n').collect();
    // A comment ends the directives, so the others move ahead of the one that becomes a comment.
    let directives = lines.iter().map_while(|line| parser::directive(line)).count();
    lines[..directives].sort_by_key(|line| is_syntax(line));
    for line in lines.iter_mut().take_while(|line| parser::is_blank_or_comment(line)) {
        if is_syntax(line) {
            *line = "#";
        }
    }
    lines.join("\n")
}

struct Scanner {
    found: ParsedDockerfile,
    escape: char,
    /// The arguments before the first `FROM`.
    globals: Variables,
    /// The last value that the Dockerfile itself gave to each variable, in any stage.
    variables: Variables,
    stages: HashSet<String>,
    has_from: bool,
    has_user: bool,
}

/// The classic builder refuses `COPY a b .`, and a wildcard that matches several files there.
fn copies_several_without_slash(instruction: &Instruction) -> bool {
    if !["COPY", "ADD"].contains(&instruction.keyword.as_str()) {
        return false;
    }
    let mut sources = instruction.list();
    let has_slash = sources.pop().is_some_and(|destination| destination.ends_with('/'));
    !has_slash && (sources.len() > 1 || sources.iter().any(|it| it.contains(['*', '?', '['])))
}

impl Scanner {
    fn scan(&mut self, instruction: &Instruction) -> Result<()> {
        let flags = instruction.flag_values(self.escape);
        let has_new_flag = instruction.keyword != "HEALTHCHECK"
            && flags.iter().any(|(name, _)| !CLASSIC_FLAGS.contains(&name.as_str()));
        self.found.needs_buildkit |= has_new_flag || !instruction.heredocs.is_empty();

        for flag in &instruction.flags {
            // The stage or image in `--from=NAME` or `--mount=from=NAME,...`.
            let source =
                regex!(r#"[-=,"']from=["']?([^,"']+)"#).captures(&instruction.text[flag.clone()]);
            if let Some(name) = source.and_then(|found| found.get(1)) {
                self.add_image(instruction, flag.start + name.start()..flag.start + name.end())?;
            }
        }
        self.found.needs_buildkit |= copies_several_without_slash(instruction);
        match instruction.keyword.as_str() {
            "ARG" | "ENV" => self.set_variables(instruction),
            "FROM" => {
                self.has_from = true;
                let mut words = instruction.words(self.escape);
                self.add_image(instruction, words.next().context("the image is missing")?.range)?;
                self.stages.extend(words.nth(1).map(|name| name.text.to_lowercase()));
            }
            "COPY" | "ADD" if flags.iter().all(|(name, _)| name != "from") => {
                self.add_sources(instruction);
            }
            "USER" => self.has_user = true,
            // The classic builder creates the directory as root, and BuildKit as the user.
            "WORKDIR" => {
                self.found.has_workdir = true;
                self.found.needs_buildkit |= self.has_user;
            }
            "RUN" => self.found.copies_files |= !flags.is_empty(),
            _ => {}
        }
        Ok(())
    }

    /// Skips what is malformed, which the build will report.
    fn set_variables(&mut self, instruction: &Instruction) {
        for (name, word) in instruction.assignments(self.escape).unwrap_or_default() {
            if let Some(Ok(value)) = word.map(|word| self.variables.expand(word, self.escape)) {
                let _ = self.variables.set(name, &value);
                if !self.has_from {
                    let _ = self.globals.set(name, &value);
                }
            }
        }
    }

    /// Records the word at `range` of the instruction, unless it names a stage.
    fn add_image(&mut self, instruction: &Instruction, range: Range<usize>) -> Result<()> {
        let word = &instruction.text[range.clone()];
        let name = self.globals.expand(word, self.escape)?;
        if !self.stages.contains(&name.to_lowercase()) && name.parse::<u32>().is_err() {
            ensure!(is_valid_reference(&name), "{word:?} is not a valid image reference");
            self.found.images.push((instruction.range_in_file(range), name));
        }
        Ok(())
    }

    fn add_sources(&mut self, instruction: &Instruction) {
        self.found.copies_files = true;
        let mut sources = instruction.list();
        // The last is the destination.
        sources.pop();
        for source in sources {
            // A variable may hold a URL too.
            self.found.adds_url |= instruction.keyword == "ADD" && source.contains([':', '$']);
            let expanded = self.variables.expand(&source, self.escape).ok();
            self.found.sources.push(expanded.filter(|path| !path.is_empty()).unwrap_or(source));
        }
    }
}

impl ParsedDockerfile {
    pub fn read(text: &str) -> Result<Self> {
        let text = normalize(text);
        let instructions = parser::parse(&text);
        // The classic builder leaves these variables empty.
        let needs_buildkit = regex!("(TARGET|BUILD)(ARCH|OS|PLATFORM|VARIANT)").is_match(&text);
        let mut scanner = Scanner {
            found: Self { text, needs_buildkit, ..Self::default() },
            escape: instructions.escape,
            globals: Variables::for_platform(),
            variables: Variables::for_platform(),
            stages: HashSet::from(["scratch".into()]),
            has_from: false,
            has_user: false,
        };
        for instruction in &instructions.list {
            let scanned = scanner.scan(&instruction.without_onbuild(instructions.escape));
            scanned.with_context(|| instruction.location())?;
        }
        ensure!(scanner.has_from, "the Dockerfile has no FROM line");
        Ok(scanner.found)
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
    fn a_file_saved_on_windows_reads_the_same() {
        let text = "FROM a\nRUN <<E\nls \\\n  b\nE\n";
        assert_eq!(parse(&format!("\u{feff}{}", text.replace('\n', "\r\n"))).text, text);
    }

    #[test]
    fn the_syntax_directive_is_dropped_and_the_others_still_count() {
        let parsed = parse("# syntax=a/b\n# escape=`\nFROM `\n a\nCOPY <<E /a\n# syntax=c\nE");
        assert_eq!(parsed.text, "# escape=`\n#\nFROM `\n a\nCOPY <<E /a\n# syntax=c\nE");
    }

    #[test]
    fn a_stage_that_is_chosen_by_architecture_is_not_an_image() {
        let parsed = parse("FROM a AS on-amd64\nFROM a AS on-arm64\nFROM on-$TARGETARCH");
        assert_eq!(parsed.with_images(str::to_string).1, ["a", "a"]);
    }

    #[test]
    fn variables_in_sources_are_expanded() {
        assert_eq!(parse("FROM a\nARG D=data\nCOPY $D/x [y] /").sources, ["data/x", "[y]"]);
    }

    #[test]
    fn adding_a_url_is_detected() {
        assert!(parse("FROM a\nADD https://example.invalid/a /a").adds_url);
    }

    #[test]
    fn classic_flags_do_not_need_buildkit() {
        assert!(!parse("FROM a\nCOPY --chown=1 a *.py /\nRUN ls --all").needs_buildkit);
    }

    #[test]
    fn features_that_the_classic_builder_lacks_need_buildkit() {
        for lines in [
            "USER u\nWORKDIR /w",
            "ARG TARGETARCH",
            "COPY a b .",
            "ADD *.py /app",
            "RUN cat << 'E'\nfrom os import path\nE",
        ] {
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
