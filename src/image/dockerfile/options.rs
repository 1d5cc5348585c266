//! Writes a build's arguments and target into its Dockerfile, so that no builder needs to know them.

use super::parser;
use anyhow::{Context, Result, ensure};

/// Makes each argument the default of its `ARG`, and drops the stages after `target`.
pub fn apply(text: &str, arguments: &[(String, String)], target: Option<&str>) -> Result<String> {
    let mut text = text.to_string();
    if let Some(target) = target {
        let parser::Instructions { escape, list } = parser::parse(&text);
        let is_target = |stage: &&parser::Instruction| {
            stage.words(escape).nth(2).is_some_and(|name| name.text.eq_ignore_ascii_case(target))
        };
        let mut stages = list.iter().filter(|instruction| instruction.keyword == "FROM");
        stages.find(is_target).with_context(|| format!("no stage is named {target:?}"))?;
        if let Some(next) = stages.next() {
            text.truncate(next.range_in_file(0..1).start);
        }
    }
    let parser::Instructions { escape, list } = parser::parse(&text);
    for instruction in list.iter().rev().filter(|instruction| instruction.keyword == "ARG") {
        for word in instruction.words(escape).collect::<Vec<_>>().into_iter().rev() {
            let name = word.text.split('=').next().unwrap_or_default();
            let Some((_, value)) = arguments.iter().rfind(|(given, _)| given == name) else {
                continue;
            };
            ensure!(!value.contains(['\n', '\r']), "the build argument `{name}` has a line break");
            let mut quoted = String::new();
            for c in value.chars() {
                quoted.extend(['"', '$', escape].contains(&c).then_some(escape));
                quoted.push(c);
            }
            let range = instruction.range_in_file(word.range.clone());
            text.replace_range(range, &format!("{name}=\"{quoted}\""));
        }
    }
    Ok(text)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn arguments_replace_defaults_and_stay_text() {
        let arguments = [("A".into(), "\"$x\\".into()), ("C".into(), "3".into())];
        let text = apply("ARG A=1\nFROM x\nARG B=2 \\\n C\n", &arguments, None).unwrap();
        assert_eq!(text, "ARG A=\"\\\"\\$x\\\\\"\nFROM x\nARG B=2 \\\n C=\"3\"\n");
    }

    #[test]
    fn the_target_becomes_the_last_stage() {
        let text = apply("FROM x AS a\nRUN a\nFROM x AS b\nRUN b\n", &[], Some("A")).unwrap();
        assert_eq!(text, "FROM x AS a\nRUN a\n");
    }
}
