//! Expands `${NAME}` to an environment variable of the host. Only those in `host_env` are
//! available, since a downloaded task could otherwise read any secret.

use crate::base::typed::{Invalid, Variables};

/// Parses `${NAME}` or `${NAME:-fallback}` into the name and the fallback.
fn reference(value: &str) -> Option<(&str, Option<&str>)> {
    let inside = value.strip_prefix("${")?.strip_suffix('}')?;
    let (name, fallback) =
        inside.split_once(":-").map_or((inside, None), |(name, text)| (name, Some(text)));
    (!name.is_empty() && !name.contains(['}', ':'])).then_some((name, fallback))
}

pub fn resolve(written: &Variables, listed: &[String]) -> Result<Vec<(String, String)>, Invalid> {
    let resolve = |(key, value): &(String, String)| {
        let Some((name, fallback)) = reference(value) else {
            return Ok((key.clone(), value.clone()));
        };
        let is_listed = listed.iter().any(|allowed| allowed == name);
        let host_value = if is_listed { std::env::var(name).ok() } else { None };
        let Some(value) = host_value.or(fallback.map(String::from)) else {
            let cause = if is_listed { "is not set" } else { "is not listed in `host_env`" };
            let problem = format!("the task needs the host's `{name}`, which {cause}");
            return Err(Invalid::new(format!("env.{key}"), problem));
        };
        Ok((key.clone(), value))
    };
    let resolved = written.0.iter().map(resolve);
    Invalid::all(resolved.clone().filter_map(Result::err))?;
    resolved.collect()
}
