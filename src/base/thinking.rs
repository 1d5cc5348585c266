//! Removes the thinking that a server with no reasoning parser leaves in a reply's `content`.

use regex::Regex;
use std::borrow::Cow;
use std::sync::LazyLock;

/// The tags that chat templates put around thinking. The group `open` matches an opening tag.
static TAG: LazyLock<Regex> = LazyLock::new(|| {
    let name = r"(?i:(?:\w+:)?(?:think|thinking|thought|reasoning))";
    let open = r"\[THINK\]|◁think▷|<\|begin_of_thought\|>|<\|START_THINKING\|>|<\|channel>thought|<\|channel\|>analysis";
    let close = r"\[/THINK\]|◁/think▷|<\|end_of_thought\|>|<\|END_THINKING\|>|<channel\|>|<\|channel\|>final<\|message\|>";
    Regex::new(&format!("(?<open><{name}>|{open})|</{name}>|{close}")).expect("a constant pattern")
});

pub fn has_tag(text: &str) -> bool {
    TAG.is_match(text)
}

/// Returns the reply without its thinking.
///
/// A closing tag with no opening one ends thinking that the chat template opened. An unclosed
/// opening tag starts thinking if it starts a line, and is otherwise ordinary text.
pub fn remove(reply: &str) -> Cow<'_, str> {
    if !has_tag(reply) {
        return reply.into();
    }
    let mut kept = String::new();
    let mut rest_start = 0;
    let mut opened_at = None;
    for captures in TAG.captures_iter(reply) {
        let tag = captures.get_match();
        if captures.name("open").is_some() {
            opened_at.get_or_insert(tag.start());
            continue;
        }
        match opened_at.take() {
            Some(start) => kept.push_str(&reply[rest_start..start]),
            None => kept.clear(),
        }
        rest_start = tag.end();
    }
    let starts_line = |start: &usize| {
        let before = reply[rest_start..*start].trim_end_matches([' ', '\t']);
        before.is_empty() || before.ends_with('\n')
    };
    let rest_end = opened_at.filter(starts_line).unwrap_or(reply.len());
    kept.push_str(&reply[rest_start..rest_end]);
    kept.trim().to_string().into()
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;

    #[test]
    fn only_the_text_outside_thinking_is_kept() {
        for (reply, kept) in [
            (" Oslo\n", " Oslo\n"),
            ("<think>\nBergen?\n</think>\n\nOslo", "Oslo"),
            ("Bergen?\n</think>\nOslo", "Oslo"),
            ("<think>I end with </think>. Bergen?</think>Oslo", "Oslo"),
            ("<think>a</think>Oslo<think>b</think>", "Oslo"),
            ("[THINK]Bergen?[/THINK]Oslo", "Oslo"),
            ("<seed:think>Bergen?</seed:think>Oslo", "Oslo"),
            ("<|channel|>analysis<|message|>Bergen?<|end|><|channel|>final<|message|>Oslo", "Oslo"),
        ] {
            assert_eq!(remove(reply), kept, "{reply}");
        }
    }

    #[test]
    fn unclosed_thinking_runs_to_the_end() {
        assert_eq!(remove("\n<think>It is Oslo"), "");
        assert_eq!(remove("<think>a</think>Bergen\n<think>or Oslo"), "Bergen");
        assert_eq!(remove("It opens with <think>."), "It opens with <think>.");
    }

    proptest! {
        #![proptest_config(crate::testing::seeded())]

        #[test]
        fn closed_thinking_is_always_removed(thinking in "(<think>|[é\n<]){0,8}") {
            let reply = format!("<think>{thinking}</think>Oslo");
            prop_assert_eq!(remove(&reply), "Oslo");
        }
    }
}
