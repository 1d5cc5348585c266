//! One family's entry in the config file, merged with `--set`.

use super::blocks::{AgentSetup, read_sandbox};
use super::options::{DataOptions, RunOptions, read_key, run_keys};
use super::{Registries, aliases};
use crate::base::typed::{self, Invalid, Mapping, Variables};
use crate::model::Endpoint;
use crate::sandbox::SandboxConfig;
use crate::task::{ComponentsConfig, TaskSettings};
use anyhow::{Context, Result};
use secrecy::SecretString;
use serde_json::Value;
use std::env;
use std::path::{Path, PathBuf};
use std::sync::Arc;

/// The keys that every family has, besides those of `TaskSettings`.
const COMMON_KEYS: [&str; 6] = ["name", "id", "sandbox", "agent", "prompt_template", "log_dir"];

pub struct Defaults {
    pub name: String,
    /// The entry's key in the file, such as `tasks[0]`.
    pub key_path: String,
    /// The entry's settings, without the endpoint.
    pub values: Mapping,
    pub log_dir: Option<PathBuf>,
    base_url: Option<String>,
    api_key: Option<SecretString>,
    model_name: Option<String>,
    headers: Variables,
}

/// The parts of the defaults that are parsed once, and shared by all rows that don't override them.
pub struct ParsedDefaults {
    /// The top-level keys that a task of this family may have.
    pub keys: Vec<&'static str>,
    pub sandbox: Arc<SandboxConfig>,
    pub agent: Arc<AgentSetup>,
}

/// Replaces the value of every environment variable with its digest.
fn redact_env(value: &mut Value) {
    match value {
        Value::Array(items) => items.iter_mut().for_each(redact_env),
        Value::Object(mapping) => {
            for (key, inner) in mapping {
                match (key.as_str(), inner) {
                    ("env" | "env_vars" | "extra_env", Value::Object(variables)) => {
                        for text in variables.values_mut() {
                            *text =
                                format!("sha256:{}", crate::base::digest(text.to_string())).into();
                        }
                    }
                    (_, inner) => redact_env(inner),
                }
            }
        }
        _ => {}
    }
}

impl Defaults {
    pub fn new(name: String, key_path: String, mut values: Mapping) -> Result<Self, Invalid> {
        let log_dir: Option<String> = typed::take(&mut values, "log_dir")?;
        let mut no_model = Mapping::new();
        let model =
            values.get_mut("agent").and_then(|agent| agent.get_mut("model")?.as_object_mut());
        let model = model.unwrap_or(&mut no_model);
        let headers = typed::take(model, "headers").map_err(|it| it.under("agent.model"))?;
        let [base_url, api_key, model_name] = ["base_url", "api_key", "model_name"].map(|key| {
            typed::take::<String>(model, key).map_err(|invalid| invalid.under("agent.model"))
        });
        Ok(Self {
            name,
            key_path,
            log_dir: log_dir.filter(|path| !path.is_empty()).map(PathBuf::from),
            base_url: base_url?,
            api_key: api_key?.map(SecretString::from),
            model_name: model_name?,
            headers: headers.unwrap_or_default(),
            values,
        })
    }

    pub fn parse(
        &mut self,
        registries: &Registries,
        data: &DataOptions,
        dir: &Path,
    ) -> Result<ParsedDefaults, Invalid> {
        let family =
            registries.families.get(&self.name).map_err(|invalid| invalid.under("name"))?;
        (family.resolve_defaults)(&mut self.values, dir)?;
        let settings_keys = typed::keys_of::<TaskSettings>();
        let keys = COMMON_KEYS
            .iter()
            .chain(settings_keys)
            .chain(typed::keys_of::<ComponentsConfig>())
            .chain(family.keys)
            .copied();
        let keys: Vec<_> = keys.chain(aliases::top_level()).collect();
        if let Some(key) = self.values.keys().find(|key| !keys.contains(&key.as_str())) {
            if run_keys().any(|known| known == key) {
                return Err(Invalid::new(
                    key,
                    format!("this key belongs under `run:`, as `run.{key}`"),
                ));
            }
            return Err(Invalid::unknown_key(key, keys.into_iter().chain(["run", "tasks"])));
        }
        let mut settings = self.values.clone();
        settings.retain(|key, _| settings_keys.contains(&key.as_str()));
        typed::parse::<TaskSettings>(settings)?;
        Ok(ParsedDefaults {
            keys,
            sandbox: Arc::new(read_sandbox(self.values.get("sandbox").cloned(), registries)?),
            agent: Arc::new(AgentSetup::read(self.values.get("agent").cloned(), data, registries)?),
        })
    }

    pub fn model_name<'a>(&'a self, run: &'a RunOptions) -> Option<&'a String> {
        run.model.as_ref().or(self.model_name.as_ref())
    }

    pub fn names_an_endpoint(&self, run: &RunOptions) -> bool {
        run.base_url.is_some() || self.base_url.is_some() || self.model_name(run).is_some()
    }

    /// Resolves the endpoint. Flags and `run:` take precedence over the file's `agent.model`.
    pub fn endpoint(&self, run: &RunOptions) -> Result<Endpoint> {
        let from_environment = || env::var("OPENAI_BASE_URL").ok().filter(|url| !url.is_empty());
        let base_url = run.base_url.clone().or(self.base_url.clone()).or_else(from_environment);
        let base_url = base_url.context(
            "the agent needs a model: give --base-url and --model, or try --agent oracle",
        )?;
        let model = self.model_name(run).context("the agent needs a model's name: give --model")?;
        let key = read_key(run.api_key_env.as_deref(), "OPENAI_API_KEY", "--api-key-env")?;
        Endpoint::new(&base_url, model, key.or(self.api_key.clone()))?
            .with_headers("agent.model.headers", &self.headers)
    }

    /// The values, with possible secrets replaced by their digests.
    pub fn public_values(&self) -> Value {
        let mut values = self.without_price().into();
        redact_env(&mut values);
        values
    }

    /// The values as if no price had been set, since a price changes no reward.
    fn without_price(&self) -> Mapping {
        let mut values = self.values.clone();
        let names_endpoint =
            self.base_url.is_some() || self.api_key.is_some() || self.model_name.is_some();
        if let Some(Value::Object(agent)) = values.get_mut("agent")
            && let Some(Value::Object(model)) = agent.get_mut("model")
            && model.shift_remove("price").is_some()
            && model.is_empty()
            && !names_endpoint
        {
            agent.shift_remove("model");
            if agent.is_empty() {
                values.shift_remove("agent");
            }
        }
        values
    }
}
