//! Expands `${NAME}` to an environment variable of the host. Only those in `host_env` are
//! available, since a downloaded task could otherwise read any secret.

use crate::base::text::regex;
use crate::base::typed::{Invalid, Variables};

/// Parses `${NAME}` or `${NAME:-fallback}` into the name and the fallback.
fn reference(value: &str) -> Option<(&str, Option<&str>)> {
    let inside = value.strip_prefix("${")?.strip_suffix('}')?;
    let (name, fallback) =
        inside.split_once(":-").map_or((inside, None), |(name, text)| (name, Some(text)));
    (!name.is_empty() && !name.contains(['}', ':'])).then_some((name, fallback))
}

fn look_up(name: &str, fallback: Option<&str>, listed: &[String]) -> Result<String, String> {
    let is_listed = listed.iter().any(|allowed| allowed == name);
    let host_value = if is_listed { std::env::var(name).ok() } else { None };
    host_value.or(fallback.map(String::from)).ok_or_else(|| {
        let cause = if is_listed { "is not set" } else { "is not listed in `host_env`" };
        format!("the task needs the host's `{name}`, which {cause}")
    })
}

/// Expands every reference inside a text, as in `Bearer ${TOKEN}`.
pub fn expand(text: &str, listed: &[String]) -> Result<String, String> {
    let mut parts = text.split("${");
    let mut expanded = parts.next().unwrap_or_default().to_string();
    for part in parts {
        let found = regex!(r"(?s)^([A-Za-z_][A-Za-z0-9_]*)(?::-([^}]*))?\}(.*)").captures(part);
        let found = found.ok_or("expected `${NAME}` or `${NAME:-fallback}` after `$`")?;
        expanded += &look_up(&found[1], found.get(2).map(|it| it.as_str()), listed)?;
        expanded += &found[3];
    }
    Ok(expanded)
}

/// Expands each value that is one reference, and nothing else.
pub fn resolve(written: &Variables, listed: &[String]) -> Result<Vec<(String, String)>, Invalid> {
    let resolve = |(key, value): &(String, String)| {
        let Some((name, fallback)) = reference(value) else {
            return Ok((key.clone(), value.clone()));
        };
        let value = look_up(name, fallback, listed)
            .map_err(|problem| Invalid::new(format!("env.{key}"), problem))?;
        Ok((key.clone(), value))
    };
    let resolved = written.0.iter().map(resolve);
    Invalid::all(resolved.clone().filter_map(Result::err))?;
    resolved.collect()
}
