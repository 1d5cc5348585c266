//! A value of `${NAME}` asks for a variable of the host. Only those that the operator lists are
//! given: a downloaded task could otherwise read any secret.

use crate::base::typed::{Invalid, Variables};

/// The name in `${NAME}` or `${NAME:-fallback}`, and the fallback.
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
        let of_host = is_listed.then(|| std::env::var(name).ok()).flatten();
        let value = of_host.or(fallback.map(String::from)).ok_or_else(|| {
            let problem = match is_listed {
                true => "which is not set",
                false => "and gets it only if the config lists it under `host_env`",
            };
            Invalid::new(
                format!("env.{key}"),
                format!("it asks for the host's `{name}`, {problem}"),
            )
        })?;
        Ok((key.clone(), value))
    };
    written.0.iter().map(resolve).collect()
}
