//! The `replay` agent, which runs an agent again with the model replies of a stored episode.

use super::traits::{Agent, AgentContext, AgentEntry};
use crate::base::outcome::{AgentResult, ErrorKind, Failure};
use crate::base::typed::{self, AtLeast, Invalid, Mapping};
use crate::model::{Endpoint, Recording, trace};
use crate::results::{self, Manifest};
use crate::sandbox::Mount;
use crate::tools::Feature;
use async_trait::async_trait;
use serde::Deserialize;
use serde_json::Value;
use std::io::ErrorKind::NotFound;
use std::path::{Path, PathBuf};
use std::sync::Arc;

const REACT: &str = "react";

#[derive(Deserialize, schemars::JsonSchema)]
#[serde(deny_unknown_fields)]
struct ReplayConfig {
    /// A run directory, or one episode's directory.
    from: PathBuf,
    /// The stored sample to use for every episode. By default, each uses its own sample index.
    sample: Option<AtLeast<0>>,
    /// The agent that receives the replies.
    agent: Option<Mapping>,
}

struct Replay {
    from: PathBuf,
    sample: Option<usize>,
    agent: Arc<dyn Agent>,
}

pub fn entry() -> AgentEntry {
    AgentEntry {
        parse: |config| Ok(Arc::new(Replay::new(typed::parse(config)?)?)),
        keys: typed::keys_of::<ReplayConfig>(),
        operator_keys: typed::keys_of::<ReplayConfig>(),
        path_keys: &["from", "agent.files"],
        is_operator_only: true,
        schema: Some(<ReplayConfig as schemars::JsonSchema>::json_schema),
    }
}

/// Returns the `react` block of a stored run. Any other agent must be configured explicitly,
/// because a stored run must not choose programs or files on this machine.
fn stored_agent(from: &Path) -> Result<Mapping, Invalid> {
    let manifest = from.ancestors().take(4).find_map(|run| Manifest::read(run).ok().flatten());
    let settings = manifest.map(|manifest| manifest.settings).unwrap_or_default();
    let block_of = |task: &Value| {
        let mut block = task["agent"].as_object().cloned().unwrap_or_default();
        block.shift_remove("model");
        // `--agent` replaced the keys of an agent of another name.
        let configured = block.get("name").and_then(Value::as_str).unwrap_or(REACT);
        match settings["agent"].as_str().filter(|forced| *forced != configured) {
            Some(forced) => Mapping::from_iter([("name".into(), forced.into())]),
            None => block,
        }
    };
    let tasks = settings["tasks"].as_object().into_iter().flat_map(Mapping::values);
    let mut blocks: Vec<_> = tasks.map(block_of).collect();
    blocks.dedup();
    let block = Value::from(blocks.pop().unwrap_or_default());
    let name = block["name"].as_str().unwrap_or(REACT);
    // The values of environment variables are not stored.
    if name != REACT || !blocks.is_empty() || block.to_string().contains("env_vars") {
        return Err(Invalid::new(
            "agent",
            format!("give the `{name}` block that the stored run used"),
        ));
    }
    typed::parse(block)
}

fn parse_agent(mut block: Mapping) -> Result<Arc<dyn Agent>, Invalid> {
    let name = typed::take(&mut block, "name")?.unwrap_or(REACT.to_string());
    let agents = super::built_in();
    let entry = agents.get(&name).map_err(|invalid| invalid.under("name"))?;
    let agent = (entry.parse)(block)?;
    if !agent.uses_model() {
        return Err(Invalid::new("name", format!("the `{name}` agent does not use a model")));
    }
    Ok(agent)
}

impl Replay {
    fn new(config: ReplayConfig) -> Result<Self, Invalid> {
        let ReplayConfig { from, sample, agent } = config;
        if ![Path::new("episodes"), Path::new(trace::FILE_NAME)]
            .iter()
            .any(|it| from.join(it).exists())
        {
            let problem =
                format!("{} is neither a run directory nor an episode directory", from.display());
            return Err(Invalid::new("from", problem));
        }
        let block = match agent {
            Some(block) => block,
            None => stored_agent(&from)?,
        };
        let agent = parse_agent(block).map_err(|invalid| invalid.under("agent"))?;
        Ok(Self { from, sample: sample.map(AtLeast::get), agent })
    }
}

#[async_trait]
impl Agent for Replay {
    async fn run(&self, context: AgentContext<'_>) -> Result<AgentResult, Failure> {
        self.agent.run(context).await
    }

    fn own_endpoint(&self, task_id: &str, sample: usize) -> Result<Option<Endpoint>, Failure> {
        let dir = if self.from.join("episodes").exists() {
            results::episode_dir(&self.from, task_id, self.sample.unwrap_or(sample))
        } else {
            self.from.clone()
        };
        let result = results::read_result(&dir).ok().flatten();
        let path = dir.join(trace::FILE_NAME);
        match Recording::read(&path, result.and_then(|result| result.stop_reason)) {
            Ok(recording) => Ok(Some(Endpoint::replaying(recording))),
            Err(error) if error.kind() == NotFound => Err(Failure::of(
                ErrorKind::Model,
                format_args!("can't replay {}: the file does not exist", path.display()),
            )),
            Err(error) => Err(Failure::of(
                ErrorKind::Model,
                format_args!("can't read {}: {error}", path.display()),
            )),
        }
    }

    fn supports(&self, feature: Feature) -> bool {
        self.agent.supports(feature)
    }

    fn can_resume(&self) -> bool {
        self.agent.can_resume()
    }

    fn needs_sandbox(&self) -> bool {
        self.agent.needs_sandbox()
    }

    fn mounts(&self) -> Vec<Mount> {
        self.agent.mounts()
    }

    fn inputs(&self) -> Vec<PathBuf> {
        [self.agent.inputs(), vec![self.from.clone()]].concat()
    }
}
