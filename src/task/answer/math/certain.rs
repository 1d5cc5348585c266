//! The verdicts of math-verify that can be told from the text alone.

use crate::base::text::regex;

/// The releases whose rules of extraction this follows.
pub const VERSION_PREFIX: &str = "0.9.";

/// Returns what math-verify would extract from the reply, and whether it would accept that. Returns
/// `None` if only the package can tell.
pub fn verdict<'a>(reply: &'a str, answer: &str) -> Option<(&'a str, bool)> {
    let given = only_box(reply)?;
    if given == answer.trim() {
        // The package also compares the texts, unless normalizing leaves nothing of them.
        return given.contains(|c: char| c.is_ascii_digit()).then_some((given, true));
    }
    let is_integer = |text| regex!(r"^(?:0|-?[1-9][0-9]{0,30})$").is_match(text);
    (is_integer(given) && is_integer(answer.trim())).then_some((given, false))
}

/// The content of the reply's one box, if no other part of the reply can be extracted before it or
/// merged with it.
fn only_box(reply: &str) -> Option<&str> {
    let (before, rest) = reply.split_once(r"\boxed")?;
    let (content, after) = crate::task::answer::latex::split_group(rest)?;
    let has_competitor = !rest.starts_with('{')
        || rest.contains(r"\boxed")
        || reply.contains(r"\fbox")
        || reply.contains("I hope")
        || regex!(r"\$|\\[\]){}]|\]\s|\n").is_match(content)
        || regex!(r"%|ercent|[Pp]ct").is_match(after);
    if has_competitor {
        return None;
    }
    // "The final answer is" ranks with a box, so it must introduce this one.
    if let Some(phrase) = regex!("(?i)final answer").find(reply) {
        let introduction = before.get(phrase.end()..)?;
        let is_plain = regex!(r"^[A-Za-z\s:*]*(?:\\\(|\\\[|\$\$?)?\s*$").is_match(introduction)
            && regex!(r"^\s*(?:\\\)|\\\]|\$\$?)?[\s.*]*$").is_match(after);
        if !is_plain {
            return None;
        }
    }
    Some(content.trim())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_box_with_the_same_text_or_another_integer_is_certain() {
        let reply = r"So 3 + 1 = 4. The final answer is \(\boxed{\frac{1}{2}}\).";
        assert_eq!(verdict(reply, r"\frac{1}{2}"), Some((r"\frac{1}{2}", true)));
        assert_eq!(verdict(r"$\boxed{ -4 }$ apples", "4"), Some(("-4", false)));
    }

    #[test]
    fn anything_else_is_left_to_the_package() {
        for reply in [
            "4",
            r"\boxed{04}",
            r"\boxed{2+2}",
            r"\boxed{5} no, \boxed{4}",
            r"$\boxed{4}$ percent",
            r"The final answer is $3$ and $\boxed{4}$",
            r"\boxed{4}, but the final answer is 5",
            r"\boxed{4",
        ] {
            assert_eq!(verdict(reply, "4"), None, "{reply}");
        }
    }
}
