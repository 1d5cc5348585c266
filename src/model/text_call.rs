//! Recognises a tool call that the server left in a reply's text.

use regex::Regex;
use std::sync::LazyLock;

/// Whether `text` has the tool-call markup of a known chat template.
pub fn has_call_markup(text: &str) -> bool {
    static MARKUP: LazyLock<Regex> = LazyLock::new(|| {
        let patterns = [
            // Hermes, Qwen, GLM, DeepSeek, Kimi, Granite, Phi, MiniMax and Seed.
            r"<[|｜]?(\w+[:｜])?(tool|function)[_▁]?calls?([_▁]\w+)?[|｜]?>",
            r"<function=\w|<invoke name=|<\|python_(tag|start)\|>|<\|START_ACTION\|>",
            r"\[TOOL_CALLS\]|\[TOOL_REQUEST\]|\bto=functions\.\w|```tool_(code|call)|\bfunctools\[",
        ];
        Regex::new(&patterns.join("|")).unwrap()
    });
    MARKUP.is_match(text)
}

/// Also recognises bare JSON, or a Python-style call, that names one of `tools`.
pub fn looks_like_tool_call(text: &str, tools: &[&str]) -> bool {
    static NAMED: LazyLock<Regex> = LazyLock::new(|| {
        let json = r#"["'](?:name|tool|tool_name|function|action)["']\s*:\s*["'](?:functions\.)?([\w-]+)["']"#;
        let python = r"(?m:^)\s*\[?([\w-]+)\((?:\w+\s*=|\)|\{)";
        Regex::new(&format!("{json}|{python}")).unwrap()
    });
    if tools.is_empty() {
        return false;
    }
    let mut names = NAMED.captures_iter(text).map(|found| found.extract::<1>().1[0]);
    has_call_markup(text) || names.any(|name| tools.contains(&name))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_templates_call_is_recognised() {
        for text in [
            "<tool_call>\n{\"name\": \"bash\", \"arguments\": {}}\n</tool_call>",
            "<function=shell>\n<parameter=command>ls</parameter>",
            "<|python_tag|>ls",
            "[TOOL_CALLS]shell[ARGS]{}",
            "<｜tool▁calls▁begin｜><｜tool▁call▁begin｜>shell",
            "<|tool_calls_section_begin|>",
            "<minimax:tool_call>",
            "<|channel|>commentary to=functions.shell",
            "Next:\n```json\n{\"name\": \"shell\", \"parameters\": {\"command\": \"ls\"}}\n```",
            "[shell(command=\"ls\")]",
        ] {
            assert!(looks_like_tool_call(text, &["shell"]), "{text}");
            assert!(!looks_like_tool_call(text, &[]), "{text}");
        }
    }

    #[test]
    fn prose_and_other_json_are_not_calls() {
        for text in ["I used the shell (bash) tool call.", r#"{"name": "Ada"}"#, "print(end='')"] {
            assert!(!looks_like_tool_call(text, &["shell"]), "{text}");
        }
    }
}
