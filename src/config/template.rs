//! `prompt_template`: messages in which `{key}` is replaced by a string from the task's metadata.

use crate::base::typed::{Invalid, Mapping};
use crate::task::Prompt;
use serde::Deserialize;
use serde_json::json;

#[derive(Deserialize, schemars::JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct TemplateMessage {
    role: String,
    content: String,
}

pub fn render(template: &[TemplateMessage], metadata: &Mapping) -> Result<Prompt, Invalid> {
    let message =
        |(index, message): (usize, &TemplateMessage)| match fill(&message.content, metadata) {
            Ok(content) => Ok(json!({"role": message.role, "content": content})),
            Err(problem) => Err(Invalid::new(format!("prompt_template[{index}]"), problem)),
        };
    template.iter().enumerate().map(message).collect::<Result<_, _>>().map(Prompt)
}

fn fill(mut template: &str, metadata: &Mapping) -> Result<String, String> {
    let mut text = String::new();
    while let Some(brace) = template.find(['{', '}']) {
        text += &template[..brace];
        let rest = &template[brace..];
        if rest.starts_with("{{") || rest.starts_with("}}") {
            text += &rest[..1];
            template = &rest[2..];
            continue;
        }
        let field = rest.strip_prefix('{').and_then(|rest| rest.split_once('}'));
        let is_plain =
            |(key, _): &(&str, &str)| !key.is_empty() && !key.contains(['{', '.', '[', '!', ':']);
        let (key, after) = field
            .filter(is_plain)
            .ok_or("only a plain `{key}` is filled in; write a brace as `{{` or `}}`")?;
        let value =
            metadata.get(key).ok_or_else(|| format!("the row's metadata has no `{key}`"))?;
        text +=
            value.as_str().ok_or_else(|| format!("`{key}` in the row's metadata is not text"))?;
        template = after;
    }
    Ok(text + template)
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;

    proptest! {
        #![proptest_config(crate::testing::seeded())]

        #[test]
        fn doubled_braces_and_values_stay_text(literal in "[{}ké]{0,8}", value in "[{}k]{0,8}") {
            let escaped = literal.replace('{', "{{").replace('}', "}}");
            let metadata = Mapping::from_iter([("k".into(), value.clone().into())]);
            let filled = fill(&format!("{escaped}{{k}}{escaped}"), &metadata);
            prop_assert_eq!(filled, Ok(format!("{literal}{value}{literal}")));
        }
    }

    #[test]
    fn only_plain_keys_with_string_values_are_accepted() {
        let metadata = Mapping::from_iter([("a".into(), "x".into()), ("n".into(), 1.into())]);
        for template in ["{a.b}", "{a[0]}", "{a!r}", "{a:>5}", "{}", "{a", "a}", "{n}", "{missing}"]
        {
            assert!(fill(template, &metadata).is_err(), "{template}");
        }
    }
}
