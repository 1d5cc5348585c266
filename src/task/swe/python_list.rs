//! Reads a Python literal of a list of strings, without evaluating it.

use std::str::Chars;

pub fn parse(text: &str) -> Option<Vec<String>> {
    let mut rest = text.trim().strip_prefix('[')?.strip_suffix(']')?.trim();
    let mut items = Vec::new();
    while !rest.is_empty() {
        let mut characters = rest.chars();
        items.push(string(&mut characters)?);
        rest = characters.as_str().trim_start();
        if !rest.is_empty() {
            rest = rest.strip_prefix(',')?.trim_start();
        }
    }
    Some(items)
}

fn string(characters: &mut Chars) -> Option<String> {
    let quote = characters.next().filter(|first| ['\'', '"'].contains(first))?;
    let mut text = String::new();
    loop {
        match characters.next()? {
            '\\' => match characters.next()? {
                'n' => text.push('\n'),
                'r' => text.push('\r'),
                't' => text.push('\t'),
                'x' => text.push(code_point(characters, 2)?),
                'u' => text.push(code_point(characters, 4)?),
                'U' => text.push(code_point(characters, 8)?),
                escaped @ ('\\' | '\'' | '"') => text.push(escaped),
                // Python keeps the backslash of an unknown escape.
                other => text.extend(['\\', other]),
            },
            character if character == quote => return Some(text),
            character => text.push(character),
        }
    }
}

fn code_point(characters: &mut Chars, digits: usize) -> Option<char> {
    let mut number = 0;
    for _ in 0..digits {
        number = number * 16 + characters.next()?.to_digit(16)?;
    }
    char::from_u32(number)
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;

    fn literal(text: &str, quote: char) -> String {
        let escape = |character: char| match character {
            '\\' => r"\\".into(),
            '\n' => r"\n".into(),
            '\x01' => r"\x01".into(),
            '€' => r"\u20ac".into(),
            '😀' => r"\U0001f600".into(),
            _ if character == quote => format!("\\{quote}"),
            _ => character.to_string(),
        };
        format!("{quote}{}{quote}", text.chars().map(escape).collect::<String>())
    }

    proptest! {
        #![proptest_config(crate::testing::seeded())]

        #[test]
        fn reads_what_python_writes(
            items in prop::collection::vec(("[an'\",\\[\\] \\\\\n\x01é€😀]{0,8}", any::<bool>()), 0..4),
        ) {
            let quoted = |(text, single): &(String, bool)| literal(text, if *single { '\'' } else { '"' });
            let written = format!("[{}]", items.iter().map(quoted).collect::<Vec<_>>().join(", "));
            prop_assert_eq!(parse(&written), Some(items.into_iter().map(|it| it.0).collect()));
        }
    }

    #[test]
    fn anything_else_is_refused() {
        for text in ["", "'a'", "['a]", "['a' 'b']", "[,]", "[1]", "[open('a')]", r"['\xg0']"] {
            assert_eq!(parse(text), None, "{text}");
        }
    }
}
