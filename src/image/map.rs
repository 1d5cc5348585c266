//! Rewrites image names, so that rows keep canonical names and the operator picks a mirror.

use super::reference::split_tag;
use serde::Deserialize;

#[derive(Debug, Clone, Deserialize, schemars::JsonSchema)]
#[serde(try_from = "Written")]
pub struct ImageRule(Written);

#[derive(Debug, Clone, Deserialize, schemars::JsonSchema)]
#[serde(deny_unknown_fields)]
struct Written {
    from: String,
    to: String,
}

const WILDCARD: &str = "**";

impl TryFrom<Written> for ImageRule {
    type Error = &'static str;

    fn try_from(rule: Written) -> Result<Self, Self::Error> {
        let count = |side: &str| side.matches(WILDCARD).count();
        match (count(&rule.from), count(&rule.to)) {
            (0, 0) | (1, 0 | 1) => Ok(Self(rule)),
            _ => Err("each side may hold one `**`, and `to` only if `from` does"),
        }
    }
}

/// What the pattern's wildcard stands for, which is empty if it has none.
fn capture<'a>(pattern: &str, text: &'a str) -> Option<&'a str> {
    match pattern.split_once(WILDCARD) {
        None => (pattern == text).then_some(""),
        Some((start, end)) => {
            text.strip_prefix(start)?.strip_suffix(end).filter(|middle| !middle.is_empty())
        }
    }
}

impl ImageRule {
    fn apply(&self, image: &str) -> Option<String> {
        let (name, tag) = split_tag(image);
        let (from_name, from_tag) = split_tag(&self.0.from);
        let in_tag = match from_tag {
            "" => "",
            _ => capture(from_tag, if tag.is_empty() { ":latest" } else { tag })?,
        };
        let captured = [capture(from_name, name)?, in_tag].concat();
        let kept_tag = if split_tag(&self.0.to).1.is_empty() { tag } else { "" };
        Some(self.0.to.replace(WILDCARD, &captured) + kept_tag)
    }
}

/// The first rule that matches wins.
pub fn map_image(rules: &[ImageRule], image: &str) -> String {
    rules.iter().find_map(|rule| rule.apply(image)).unwrap_or_else(|| image.into())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_and_tags_match_separately() {
        for (from, to, image, mapped) in [
            ("a/**", "m/**:v3", "a/b/c", "m/b/c:v3"),
            ("a/**", "m/**", "a/b:1", "m/b:1"),
            ("a/**", "m/**", "a/", "a/"),
            ("debian:12-slim", "m/debian", "debian:12-slim", "m/debian:12-slim"),
            ("debian:12-slim", "m/debian", "debian:13", "debian:13"),
            ("debian:latest", "m/debian", "debian", "m/debian"),
            ("python:**", "m:5000/py:**-x", "python:3.12", "m:5000/py:3.12-x"),
            ("**", "m:5000/**", "a@sha256:00", "m:5000/a@sha256:00"),
        ] {
            let rule = ImageRule(Written { from: from.into(), to: to.into() });
            assert_eq!(map_image(&[rule], image), mapped, "{from} -> {to}");
        }
    }
}
