//! Splits a Dockerfile into instructions, as BuildKit does.
//!
//! Parsing never fails. A mistake is reported when the Dockerfile is built, so that it costs only
//! the episodes that use it.

use super::words::{self, Word};
use crate::base::text::{self, regex};
use anyhow::{Context, Result, bail};
use std::ops::Range;

pub struct Instructions {
    /// The character that continues a line, and escapes others.
    pub escape: char,
    pub list: Vec<Instruction>,
}

#[derive(Debug, Clone, Default)]
pub struct Instruction {
    /// The number of its first line.
    pub line: usize,
    /// In upper case.
    pub keyword: String,
    /// The lines joined, without comments and here-documents.
    pub text: String,
    /// The leading words that start with `--`.
    pub flags: Vec<Range<usize>>,
    pub heredocs: Vec<Heredoc>,
    /// The name of a here-document whose end is missing.
    pub unterminated: Option<String>,
    /// Where the text after the flags starts.
    arguments_at: usize,
    /// Where each line starts: in `text`, and in the file.
    line_starts: Vec<(usize, usize)>,
}

#[derive(Debug, Clone, PartialEq)]
pub struct Heredoc {
    pub name: String,
    /// The lines as they were written.
    pub content: String,
    /// The name is not quoted.
    pub expands: bool,
    /// It was opened with `<<-`.
    pub strips_tabs: bool,
}

/// The name, in lower case, and the value of a parser directive such as `# escape=\`.
pub fn directive(line: &str) -> Option<(String, &str)> {
    let found = regex!(r"(?i)^\s*#\s*(syntax|escape|check)\s*=\s*(\S.*?)\s*$").captures(line)?;
    Some((found[1].to_lowercase(), found.get(2)?.as_str()))
}

pub fn is_blank_or_comment(line: &str) -> bool {
    line.trim_start().chars().next().is_none_or(|first| first == '#')
}

#[derive(Clone)]
struct Lines<'a> {
    text: &'a str,
    offset: usize,
    /// The number of the line that was read last.
    number: usize,
}

impl<'a> Iterator for Lines<'a> {
    /// A line's offset, and its text with the line break.
    type Item = (usize, &'a str);

    fn next(&mut self) -> Option<Self::Item> {
        let line = self.text[self.offset..].split_inclusive('\n').next()?;
        self.offset += line.len();
        self.number += 1;
        Some((self.offset - line.len(), line))
    }
}

pub fn parse(text: &str) -> Instructions {
    let mut directives = text.lines().map_while(directive);
    let uses_backtick = directives.any(|(name, value)| name == "escape" && value == "`");
    let escape = if uses_backtick { '`' } else { '\\' };

    let mut lines = Lines { text, offset: 0, number: 0 };
    let mut list = Vec::new();
    // Each missing end takes a scan of the whole file, and one is enough to fail the build.
    let mut reads_heredocs = true;
    while let Some(mut instruction) = join_lines(&mut lines, escape) {
        instruction.split_at(0, escape);
        if reads_heredocs {
            instruction.read_heredocs(&mut lines, escape);
            reads_heredocs = instruction.unterminated.is_none();
        }
        if !instruction.keyword.is_empty() {
            list.push(instruction);
        }
    }
    Instructions { escape, list }
}

fn join_lines(lines: &mut Lines, escape: char) -> Option<Instruction> {
    let mut joined: Option<Instruction> = None;
    while let Some((offset, line)) = lines.find(|(_, line)| !is_blank_or_comment(line)) {
        let instruction =
            joined.get_or_insert_with(|| Instruction { line: lines.number, ..Default::default() });
        instruction.line_starts.push((instruction.text.len(), offset));
        let line = line.trim_end_matches(['\r', '\n']);
        let continued = line.trim_end_matches([' ', '\t']).strip_suffix(escape);
        match continued.filter(|rest| !rest.ends_with(escape)) {
            Some(rest) => instruction.text += rest,
            None => {
                instruction.text += line;
                break;
            }
        }
    }
    joined
}

impl Instruction {
    /// Finds the keyword and the flags that start at `start`.
    fn split_at(&mut self, start: usize, escape: char) {
        let mut words = words::split(&self.text, start, escape).peekable();
        self.keyword = words.next().map(|word| word.text.to_uppercase()).unwrap_or_default();
        self.flags.clear();
        while let Some(flag) = words.next_if(|word| word.text.starts_with("--")) {
            if flag.text == "--" {
                break;
            }
            self.flags.push(flag.range);
        }
        self.arguments_at = words.next().map_or(self.text.len(), |word| word.range.start);
    }

    /// The text after the flags.
    pub fn arguments(&self) -> &str {
        self.text[self.arguments_at..].trim_end()
    }

    /// The arguments, if they are a JSON array of strings.
    pub fn json(&self) -> Option<Vec<String>> {
        serde_json::from_str(self.arguments()).ok()
    }

    /// The arguments in JSON form, or else split at whitespace.
    pub fn list(&self) -> Vec<String> {
        self.json().unwrap_or_else(|| self.arguments().split_whitespace().map(Into::into).collect())
    }

    /// The arguments, split at whitespace outside quotes.
    pub fn words(&self, escape: char) -> impl Iterator<Item = Word<'_>> {
        words::split(&self.text, self.arguments_at, escape)
    }

    /// The name and the value of each flag, without quotes.
    pub fn flag_values(&self, escape: char) -> Vec<(String, String)> {
        let split = |range: &Range<usize>| {
            let flag = words::unquote(&self.text[range.start + 2..range.end], escape);
            let (name, value) = flag.split_once('=').unwrap_or((&flag, ""));
            (name.to_string(), value.to_string())
        };
        self.flags.iter().map(split).collect()
    }

    /// The instruction that follows `ONBUILD`, or else this one.
    pub fn without_onbuild(&self, escape: char) -> Self {
        let mut inner = self.clone();
        if self.keyword == "ONBUILD" {
            inner.split_at(self.arguments_at, escape);
        }
        inner
    }

    /// Converts a range of `text` that is not empty to the range in the file.
    pub fn range_in_file(&self, range: Range<usize>) -> Range<usize> {
        let in_file = |at: usize| {
            let next_line = self.line_starts.partition_point(|(start, _)| *start <= at);
            let (start, offset) = self.line_starts[next_line - 1];
            offset + (at - start)
        };
        in_file(range.start)..in_file(range.end - 1) + 1
    }

    /// The arguments, followed by each here-document and its end.
    pub fn arguments_with_heredocs(&self) -> String {
        let mut text = self.arguments().to_string();
        for Heredoc { name, content, .. } in &self.heredocs {
            text += &format!("\n{content}{name}");
        }
        text
    }

    /// The names and the values, as they were written, of an `ARG`, `ENV` or `LABEL`.
    pub fn assignments(&self, escape: char) -> Result<Vec<(&str, Option<&str>)>> {
        let mut pairs = Vec::new();
        for Word { text, .. } in self.words(escape) {
            match text.split_once('=') {
                Some((name, value)) => pairs.push((name, Some(value))),
                None if self.keyword == "ARG" => pairs.push((text, None)),
                // In the older form, the rest of the line is the value.
                None if pairs.is_empty() => {
                    let pair = self.arguments().split_once(char::is_whitespace);
                    let (name, value) = pair.context("expected NAME=VALUE")?;
                    return Ok(vec![(name, Some(value.trim_start()))]);
                }
                None => bail!("expected NAME=VALUE, but found {text:?}"),
            }
        }
        Ok(pairs)
    }

    /// The line's number and the start of the instruction, for messages.
    pub fn location(&self) -> String {
        format!("line {} (`{}`)", self.line, self.excerpt())
    }

    pub fn excerpt(&self) -> String {
        let words: Vec<_> = self.text.split_whitespace().collect();
        text::one_line(&text::excerpt(&words.join(" "), 80))
    }

    fn read_heredocs(&mut self, lines: &mut Lines, escape: char) {
        if !self.text.contains("<<") {
            return;
        }
        let inner = self.without_onbuild(escape);
        if !matches!(inner.keyword.as_str(), "RUN" | "COPY" | "ADD") || inner.json().is_some() {
            return;
        }
        for mut heredoc in Heredoc::opened_in(inner.arguments()) {
            let mut rest = lines.clone();
            let Some((end, _)) = rest.find(|(_, line)| heredoc.ends_at(line)) else {
                self.unterminated = Some(heredoc.name);
                return;
            };
            heredoc.content = lines.text[lines.offset..end].into();
            self.heredocs.push(heredoc);
            *lines = rest;
        }
    }
}

impl Heredoc {
    /// The here-documents that a line opens, still without content.
    fn opened_in(line: &str) -> Vec<Self> {
        let mut words = words::split(line, 0, '\\').map(|word| word.text);
        let mut opened = Vec::new();
        while let Some(word) = words.next() {
            let after_descriptor = word.trim_start_matches(|c: char| c.is_ascii_digit());
            let Some(rest) = after_descriptor.strip_prefix("<<") else { continue };
            let written = match rest {
                "" => words.next().unwrap_or_default(),
                _ => rest.strip_prefix('-').unwrap_or(rest),
            };
            let name = words::unquote(written, '\\');
            if !name.is_empty() && !name.contains('<') {
                let expands = !written.contains(['"', '\'']);
                let strips_tabs = rest.starts_with('-');
                opened.push(Self { name, content: String::new(), expands, strips_tabs });
            }
        }
        opened
    }

    fn ends_at(&self, line: &str) -> bool {
        let line = line.trim_end_matches(['\r', '\n']);
        self.name == if self.strips_tabs { line.trim_start_matches('\t') } else { line }
    }

    /// The content, without leading tabs if it was opened with `<<-`.
    pub fn stripped_content(&self) -> String {
        if !self.strips_tabs {
            return self.content.clone();
        }
        self.content.split_inclusive('\n').map(|line| line.trim_start_matches('\t')).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn arguments(text: &str) -> Vec<String> {
        parse(text).list.iter().map(Instruction::arguments_with_heredocs).collect()
    }

    #[test]
    fn lines_are_joined_across_comments_and_blank_lines() {
        assert_eq!(
            arguments("RUN a \\ \n# note\n\n b\\\nc\nRUN d\\\\\nRUN e"),
            ["a  bc", "d\\\\", "e"]
        );
    }

    #[test]
    fn the_escape_directive_counts_only_at_the_top() {
        assert_eq!(arguments("# escape=`\nRUN a`\nb\\\nRUN c"), ["ab\\", "c"]);
        assert_eq!(arguments("# note\n# escape=`\nRUN a`\nRUN c"), ["a`", "c"]);
    }

    #[test]
    fn here_documents_may_open_anywhere_in_a_line() {
        let text = "cat > a <<A && cat 3<<-'B'\n# kept\n\nA\n\tFROM b\nB";
        let parsed = parse(&format!("RUN {text}\nUSER u"));
        assert_eq!(parsed.list[0].arguments_with_heredocs(), text);
        assert_eq!(parsed.list[0].heredocs[1].stripped_content(), "FROM b\n");
        assert_eq!((parsed.list.len(), parsed.list[1].line), (2, 7));
    }

    #[test]
    fn quoted_text_and_here_strings_open_no_here_document() {
        for line in ["RUN echo '<<A'", "RUN cat <<<A", r#"RUN ["cat", "<<A"]"#, "ENV a <<A"] {
            let parsed = parse(&format!("{line}\nA"));
            assert_eq!((parsed.list.len(), &parsed.list[0].unterminated), (2, &None), "{line}");
        }
    }
}
