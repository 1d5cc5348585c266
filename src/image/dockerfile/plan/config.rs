//! The instructions that only change an image's config.

use crate::image::dockerfile::parser::Instruction;
use crate::image::dockerfile::variables::Variables;
use anyhow::{Context, Result, bail, ensure};
use bollard::models::{HealthConfig, ImageConfig};
use std::collections::BTreeSet;

const DEFAULT_PATH: &str = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";

/// The config and the variables with which a stage starts from an image.
pub fn inherit(mut config: ImageConfig) -> Result<(ImageConfig, Variables)> {
    let mut variables = Variables::default();
    for variable in config.env.iter().flatten() {
        let (name, value) = variable.split_once('=').unwrap_or((variable, ""));
        variables.set(name, value)?;
    }
    if variables.get("PATH").is_none() {
        variables.set("PATH", DEFAULT_PATH)?;
        set_env(&mut config, "PATH", DEFAULT_PATH);
    }
    Ok((config, variables))
}

pub fn set_env(config: &mut ImageConfig, name: &str, value: &str) {
    let env = config.env.get_or_insert_default();
    let variable = format!("{name}={value}");
    match env.iter_mut().find(|old| old.split('=').next() == Some(name)) {
        Some(old) => *old = variable,
        None => env.push(variable),
    }
}

/// Adds to a list that the image's JSON stores as the keys of an object.
fn add_keys(list: &mut Option<Vec<String>>, keys: impl IntoIterator<Item = String>) {
    let all: BTreeSet<_> = list.take().into_iter().flatten().chain(keys).collect();
    *list = Some(all.into_iter().collect());
}

pub fn add_volume(config: &mut ImageConfig, path: String) -> Result<()> {
    ensure!(!path.is_empty(), "the path is empty");
    add_keys(&mut config.volumes, [path]);
    Ok(())
}

/// Adds ports such as `80`, `53/udp` or `8000-8010`. A leading host address is ignored.
pub fn expose(config: &mut ImageConfig, word: &str) -> Result<()> {
    let own = word.rsplit(':').next().unwrap_or(word).to_lowercase();
    let (range, protocol) = own.split_once('/').unwrap_or((&own, "tcp"));
    let (first, last) = range.split_once('-').unwrap_or((range, range));
    match (first.parse::<u16>(), last.parse::<u16>(), protocol) {
        (Ok(first), Ok(last), "tcp" | "udp" | "sctp") if first <= last => {
            let ports = (first..=last).map(|port| format!("{port}/{protocol}"));
            add_keys(&mut config.exposed_ports, ports);
            Ok(())
        }
        _ => bail!("{word:?} is not a port"),
    }
}

pub fn health_check(instruction: &Instruction, escape: char) -> Result<HealthConfig> {
    let arguments = instruction.arguments();
    let (kind, command) = arguments.split_once(char::is_whitespace).unwrap_or((arguments, ""));
    let test = match (kind.to_uppercase().as_str(), command.trim_start()) {
        ("NONE", "") => vec!["NONE".into()],
        ("CMD", command) if !command.is_empty() => match serde_json::from_str(command) {
            Ok(argv) => [vec!["CMD".to_string()], argv].concat(),
            Err(_) => vec!["CMD-SHELL".into(), command.into()],
        },
        _ => bail!("expected NONE, or CMD and a command"),
    };
    let mut check = HealthConfig { test: Some(test), ..HealthConfig::default() };
    for (name, value) in instruction.flag_values(escape) {
        let (field, number) = match name.as_str() {
            "interval" => (&mut check.interval, nanoseconds(&value)),
            "timeout" => (&mut check.timeout, nanoseconds(&value)),
            "start-period" => (&mut check.start_period, nanoseconds(&value)),
            "start-interval" => (&mut check.start_interval, nanoseconds(&value)),
            "retries" => (&mut check.retries, value.parse().ok()),
            _ => bail!("unknown flag {name:?}"),
        };
        let number = number.filter(|number| *number >= 0);
        *field = Some(number.with_context(|| format!("{value:?} is not a valid --{name}"))?);
    }
    Ok(check)
}

/// Parses a duration such as `1m30s`.
fn nanoseconds(text: &str) -> Option<i64> {
    if text == "0" {
        return Some(0);
    }
    text.parse::<jiff::SignedDuration>().ok()?.as_nanos().try_into().ok()
}
