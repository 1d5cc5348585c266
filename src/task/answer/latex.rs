//! Finds a boxed answer, and compares two answers apart from their typesetting.

use crate::base::text::regex;
use std::borrow::Cow;
use std::iter::Peekable;

const MAX_NESTING: usize = 32;

/// Splits `{inside}rest`. Braces may nest.
pub fn split_group(text: &str) -> Option<(&str, &str)> {
    let inside = text.strip_prefix('{')?;
    let mut depth = 1;
    let mut is_escaped = false;
    for (index, character) in inside.char_indices() {
        match character {
            _ if is_escaped => is_escaped = false,
            '\\' => is_escaped = true,
            '{' => depth += 1,
            '}' if depth == 1 => return Some((&inside[..index], &inside[index + 1..])),
            '}' => depth -= 1,
            _ => {}
        }
    }
    None
}

/// The content of the last `\boxed{...}` or `\fbox{...}`. `\boxed 5` needs no braces.
pub fn last_boxed(reply: &str) -> Option<&str> {
    let command = regex!(r"\\(?:boxed|fbox|framebox)\s*").find_iter(reply).last()?;
    let rest = &reply[command.end()..];
    let bare = || regex!(r"^-?[0-9]+(?:\.[0-9]+)?").find(rest).map(|found| found.as_str());
    split_group(rest).map(|(inside, _)| inside).or_else(bare)
}

/// Rewrites `7{,}250`, `7,\!250` and `7\,250` as `7,250`.
pub fn with_plain_separators(text: &str) -> String {
    let text = regex!(r"\{([,.])\} ?|(,)\\! ?").replace_all(text, "$1$2");
    let grouped =
        regex!(r"\b[1-9][0-9]{0,2}(?:(?:\\[,;: ] ?|[~\u{a0}\u{2009}\u{202f}])[0-9]{3})+\b");
    let with_commas =
        |found: &regex::Captures| regex!("[^0-9]+").replace_all(&found[0], ",").into_owned();
    grouped.replace_all(&text, with_commas).into_owned()
}

/// Replaces `\mathbf{5}` and the like with their content, where that has no braces.
pub fn unwrap_styles(text: &str) -> Cow<'_, str> {
    regex!(r"\\(?:text(?:bf|it|rm|normal)?|math(?:bf|it|rm)|mbox|boldsymbol|bm|num)\s*\{([^{}]*)\}")
        .replace_all(text, "$1")
}

/// Removes `\text{...}` and the like with their content, such as units.
pub fn without_text(text: &str) -> Cow<'_, str> {
    regex!(r"\\(?:text[a-z]*|mathrm|mbox)\s*\{[^{}]*\}").replace_all(text, " ")
}

/// Whether two answers differ only in letter case, spacing and typesetting.
pub fn is_same(given: &str, answer: &str) -> bool {
    let [given, answer] = [given, answer].map(with_plain_separators);
    if canonical(&answer).is_empty() {
        return given.replace('\\', "").trim() == answer.replace('\\', "").trim();
    }
    // `100,200` may be a list or one number, so both readings are tried.
    canonical(&given) == canonical(&answer)
        || canonical(&without_thousands(&given)) == canonical(&without_thousands(&answer))
}

/// A comma inside brackets separates items, as in the interval `[1,100]`.
fn without_thousands(text: &str) -> Cow<'_, str> {
    if regex!(r"[(\[]|\\\{|\\langle").is_match(text) {
        return text.into();
    }
    regex!(r"[0-9.]+(?:[, ][0-9]+)+").replace_all(text, |found: &regex::Captures| {
        let is_grouped = regex!(r"^[1-9][0-9]{0,2}(?:[, ][0-9]{3})+$").is_match(&found[0]);
        if is_grouped { found[0].replace([',', ' '], "") } else { found[0].to_string() }
    })
}

fn canonical(answer: &str) -> String {
    let answer =
        regex!(r"\^\s*(?:\\circ\b|\{\s*\\circ\s*\})|\\(?:left|right)\.").replace_all(answer, "");
    let answer =
        regex!(r"^\s*(-?)([0-9]+)\s*/\s*([0-9]+)\s*$").replace(&answer, r"$1\frac{$2}{$3}");
    // `3 1/2` is not `31/2`, but the space in TeX's `\frac 1 2` is insignificant.
    let answer = regex!(r"(\\[dtc]?frac\s*[0-9])\s+").replace_all(&answer, "$1");
    let answer = regex!(r"([0-9])\s+([0-9])").replace_all(&answer, "$1␣$2");
    let tokens = regex!(r"(?s)\\[a-zA-Z]+|\\.|\S").find_iter(&answer);
    let mut tokens = tokens.filter_map(|token| spelling(token.as_str())).peekable();
    let mut text = String::new();
    while tokens.peek().is_some() {
        write_item(&mut tokens, &mut text, 0);
    }
    let text = regex!(r"(^|[^0-9.])\.([0-9])").replace_all(&text, "${1}0.$2");
    let text = regex!(r"\\frac \{-([0-9]+)\}").replace_all(&text, r"-\frac {$1}");
    text.trim_end_matches('.').into()
}

/// Returns a token's canonical spelling, or `None` if the token is purely cosmetic.
fn spelling(token: &str) -> Option<&str> {
    let cosmetic = regex!(
        r"(?x)^(?:[$%~°]|\\(?:[$%!,;:\s()\[\]]|left|right|[bB]igg?[lr]?|q?quad|degree|limits|mbox|bm
        |(?:display|text|script)style|text(?:bf|it|rm|tt|sf|normal)?|math(?:bf|it|rm|sf|tt)
        |boldsymbol|operatorname))$"
    );
    Some(match token {
        _ if cosmetic.is_match(token) => return None,
        r"\dfrac" | r"\tfrac" | r"\cfrac" => r"\frac",
        r"\dbinom" | r"\tbinom" => r"\binom",
        r"\leq" | r"\leqslant" | "≤" => r"\le",
        r"\geq" | r"\geqslant" | "≥" => r"\ge",
        r"\neq" | "≠" => r"\ne",
        r"\lbrace" => r"\{",
        r"\rbrace" => r"\}",
        r"\lvert" | r"\rvert" | r"\vert" => "|",
        r"\varnothing" => r"\emptyset",
        r"\lt" => "<",
        r"\gt" => ">",
        r"\&" => "&",
        "−" => "-",
        "×" => r"\times",
        "·" => r"\cdot",
        "π" => r"\pi",
        "∞" => r"\infty",
        other => other,
    })
}

/// Writes one token with its arguments, or one group. Arguments always get braces, and other
/// groups lose theirs.
fn write_item<'a>(
    tokens: &mut Peekable<impl Iterator<Item = &'a str>>,
    text: &mut String,
    depth: usize,
) {
    let Some(token) = tokens.next() else { return };
    if depth == MAX_NESTING {
        text.push_str(token);
        return;
    }
    if token == "{" {
        let start = text.len();
        while tokens.peek().is_some() && tokens.next_if_eq(&"}").is_none() {
            write_item(tokens, text, depth + 1);
        }
        // `{1 \over 2}3` must not turn into `1 \over 23`.
        if text[start..].contains(r"\over ") || text[start..].contains(r"\choose ") {
            text.insert(start, '{');
            text.push('}');
        }
        return;
    }
    // `\Delta` is not `\delta`, and the space ends the command's name.
    if token.starts_with('\\') {
        text.push_str(token);
        text.push(' ');
    } else {
        text.push_str(&token.to_lowercase());
    }
    if token == r"\sqrt" && tokens.peek() == Some(&"[") {
        text.extend(tokens.by_ref().take_while(|token| *token != "]"));
    }
    let arguments = match token {
        r"\frac" | r"\binom" => 2,
        r"\sqrt" | r"\overline" | r"\bar" | r"\vec" | r"\hat" | "^" | "_" => 1,
        _ => 0,
    };
    for _ in 0..arguments {
        text.push('{');
        write_item(tokens, text, depth + 1);
        text.push('}');
    }
}
