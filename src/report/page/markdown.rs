//! Turns Markdown into tokens from which a page builds elements.
//!
//! No HTML is produced, and no token has an attribute that could load or run anything: raw HTML and
//! the addresses of links and images stay text.

use pulldown_cmark::{Event, Options, Parser, Tag};
use serde::Serialize;

/// Elements that are nested deeper are left out, and their text is kept.
const MAX_DEPTH: usize = 24;

#[derive(Debug, PartialEq, Serialize)]
#[serde(untagged)]
pub enum Token {
    Text(String),
    /// An element's name and, for a numbered list, its first number.
    Open(&'static str, Option<u64>),
    /// Serialized as `null`.
    Close,
}

/// What the end of a Markdown tag must add.
struct OpenTag {
    has_element: bool,
    suffix: String,
}

#[derive(Default)]
struct Writer {
    tokens: Vec<Token>,
    open: Vec<OpenTag>,
    is_in_table_head: bool,
}

impl Writer {
    fn text(&mut self, text: &str) {
        match self.tokens.last_mut() {
            Some(Token::Text(earlier)) => earlier.push_str(text),
            _ if text.is_empty() => {}
            _ => self.tokens.push(Token::Text(text.into())),
        }
    }

    fn leaf(&mut self, name: &'static str, text: &str) {
        self.tokens.push(Token::Open(name, None));
        self.text(text);
        self.tokens.push(Token::Close);
    }

    /// `source` is the Markdown of the whole element.
    fn start(&mut self, tag: Tag, source: &str) {
        let mut suffix = String::new();
        let mut first_number = None;
        let name = match tag {
            Tag::Paragraph | Tag::HtmlBlock => Some("p"),
            Tag::Heading { level, .. } => Some(if level as usize <= 2 { "h3" } else { "h4" }),
            Tag::BlockQuote(_) => Some("blockquote"),
            Tag::CodeBlock(_) => Some("pre"),
            Tag::List(first) => {
                first_number = first;
                Some(if first.is_some() { "ol" } else { "ul" })
            }
            Tag::Item => Some("li"),
            Tag::Table(_) => Some("table"),
            Tag::TableHead | Tag::TableRow => {
                self.is_in_table_head = tag == Tag::TableHead;
                Some("tr")
            }
            Tag::TableCell => Some(if self.is_in_table_head { "th" } else { "td" }),
            // In a transcript this is far more often a name such as `__init__` than emphasis.
            Tag::Strong if source.starts_with("__") => {
                self.text("__");
                suffix = "__".into();
                None
            }
            Tag::Strong => Some("strong"),
            Tag::Emphasis => Some("em"),
            Tag::Link { dest_url, .. } if !source.starts_with('<') => {
                suffix = format!(" ({dest_url})");
                Some("u")
            }
            Tag::Image { dest_url, .. } => {
                self.text("[image: ");
                suffix = format!("] ({dest_url})");
                None
            }
            _ => None,
        };
        let name = name.filter(|_| self.open.len() < MAX_DEPTH);
        self.tokens.extend(name.map(|name| Token::Open(name, first_number)));
        self.open.push(OpenTag { has_element: name.is_some(), suffix });
    }

    fn end(&mut self) {
        let Some(OpenTag { has_element, suffix }) = self.open.pop() else { return };
        if has_element {
            self.tokens.push(Token::Close);
        }
        self.text(&suffix);
    }
}

/// Returns `None` for plain paragraphs, which are best shown exactly as they were written.
pub fn tokens(text: &str) -> Option<Vec<Token>> {
    let mut writer = Writer::default();
    for (event, range) in Parser::new_ext(text, Options::ENABLE_TABLES).into_offset_iter() {
        match event {
            Event::Start(tag) => writer.start(tag, text.get(range).unwrap_or_default()),
            Event::End(_) => writer.end(),
            Event::Text(text) | Event::Html(text) | Event::InlineHtml(text) => writer.text(&text),
            Event::Code(code) => writer.leaf("code", &code),
            Event::SoftBreak | Event::HardBreak => writer.text("\n"),
            Event::Rule => writer.leaf("hr", ""),
            _ => {}
        }
    }
    let is_markup = |token: &Token| matches!(token, Token::Open(name, _) if *name != "p");
    writer.tokens.iter().any(is_markup).then_some(writer.tokens)
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;
    use serde_json::{Value, json};

    fn as_json(text: &str) -> Value {
        json!(tokens(text))
    }

    #[test]
    fn a_list_becomes_elements() {
        let expected =
            json!([["ol", 3], ["li", null], "run ", ["code", null], "ls", null, null, null]);
        assert_eq!(as_json("3. run `ls`"), expected);
    }

    #[test]
    fn html_links_and_images_stay_text() {
        let found = as_json("# <b>a</b> [b](javascript:c) ![d](http://e/f.png)");
        let link = json!(["u", null]);
        let rest = " (javascript:c) [image: d] (http://e/f.png)";
        assert_eq!(found, json!([["h3", null], "<b>a</b> ", link, "b", null, rest, null]));
    }

    #[test]
    fn plain_text_and_python_names_are_left_alone() {
        assert_eq!(tokens("Edit __init__.py\n\nand say \\\"done\\\"."), None);
    }

    proptest! {
        #![proptest_config(crate::testing::seeded())]

        #[test]
        fn elements_are_balanced_and_of_bounded_depth(
            text in "(>{0,40}|- |1\\. |\\*|__|`|```|\\[|\\]\\(|\\)|!|<b>|\\||-|#|é|a|\n| ){0,60}",
        ) {
            let mut depth = 0_usize;
            for token in tokens(&text).unwrap_or_default() {
                match token {
                    Token::Open(..) => depth += 1,
                    Token::Close => depth = depth.checked_sub(1).unwrap(),
                    Token::Text(_) => {}
                }
                prop_assert!(depth <= MAX_DEPTH + 1);
            }
            prop_assert_eq!(depth, 0);
        }
    }
}
