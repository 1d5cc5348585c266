//! What the named agents share: finding the program, and the keys that all of them take.

use super::files::AgentFiles;
use super::install::{self, Package};
use super::run::{self, Launch, Scene};
use crate::agent::traits::{Agent, AgentContext, AgentEntry};
use crate::base::outcome::{AgentResult, Failure};
use crate::base::typed::{self, Variables};
use crate::model::proxy::ProxyReport;
use crate::sandbox::Mount;
use async_trait::async_trait;
use serde::de::DeserializeOwned;
use std::sync::Arc;

/// SWE images keep the repository's Python in a conda environment that only login shells enter.
const IN_CONDA_ENV: &str = r#"for root in /opt/miniconda3 /opt/conda; do
    prefix=$root/envs/$1
    if [ -d "$prefix" ]; then
        export CONDA_DEFAULT_ENV="$1" CONDA_PREFIX="$prefix" PATH="$prefix/bin:$root/bin:$PATH"
        break
    fi
done
shift
exec "$@""#;

pub struct Common<'a> {
    pub files: &'a AgentFiles,
    pub env: &'a Variables,
    pub program: &'a [String],
    pub extra_args: &'a [String],
    pub conda_env: Option<&'a str>,
}

pub trait HasCommon {
    fn common(&self) -> Common<'_>;
}

/// Declares a preset's config: these keys, and the common ones.
macro_rules! preset_config {
    ($name:ident { $($(#[$meta:meta])* $key:ident: $type:ty),* $(,)? }) => {
        #[derive(Default, serde::Deserialize, schemars::JsonSchema)]
        #[serde(default, deny_unknown_fields)]
        pub struct $name {
            files: super::files::AgentFiles,
            #[serde(alias = "extra_env")]
            env: crate::base::typed::Variables,
            /// The program in the sandbox, in place of the installed one.
            program: crate::base::typed::OneOrMany<String>,
            extra_args: Vec<String>,
            conda_env: Option<String>,
            $($(#[$meta])* $key: $type),*
        }

        impl super::preset::HasCommon for $name {
            fn common(&self) -> super::preset::Common<'_> {
                super::preset::Common {
                    files: &self.files,
                    env: &self.env,
                    program: &self.program.0,
                    extra_args: &self.extra_args,
                    conda_env: self.conda_env.as_deref(),
                }
            }
        }
    };
}
pub(super) use preset_config;

pub trait Preset: HasCommon + DeserializeOwned + Send + Sync + 'static {
    /// What is looked for on the sandbox's `PATH` if nothing is installed or named.
    const PROGRAM: &str;
    const PACKAGE: Option<&Package>;

    /// `argv` is what follows the program.
    fn launch(&self, scene: &Scene<'_>) -> Launch;

    /// A program that keys of the preset's own name.
    fn named_program(&self) -> Option<Vec<String>> {
        None
    }

    /// Whether it did what it was asked, for a program whose exit code does not tell.
    fn has_finished(&self, _stdout: &str) -> bool {
        true
    }
}

struct Named<P> {
    preset: P,
    program: Option<Vec<String>>,
    mounts: Vec<Mount>,
}

pub fn entry<P: Preset + schemars::JsonSchema>() -> AgentEntry {
    AgentEntry {
        parse: |config| Ok(Arc::new(Named::new(typed::parse::<P>(config)?))),
        keys: typed::keys_of::<P>(),
        operator_keys: &["files", "env", "extra_env", "program", "extra_args"],
        path_keys: &["files"],
        is_operator_only: false,
        schema: Some(P::json_schema),
    }
}

impl<P: Preset> Named<P> {
    fn new(preset: P) -> Self {
        let common = preset.common();
        let mut mounts = common.files.0.clone();
        let given = Some(common.program.to_vec()).filter(|program| !program.is_empty());
        let program = given.or(preset.named_program()).or_else(|| {
            let (mount, program) = install::find(P::PACKAGE?)?;
            mounts.push(mount);
            Some(vec![program])
        });
        Self { preset, program, mounts }
    }

    fn launch(&self, scene: &Scene<'_>) -> Launch {
        let (common, mut launch) = (self.preset.common(), self.preset.launch(scene));
        let wrapper = ["sh", "-c", IN_CONDA_ENV, "sh", common.conda_env.unwrap_or("testbed")];
        let program = self.program.clone().unwrap_or_else(|| vec![P::PROGRAM.into()]);
        launch.argv =
            [&wrapper.map(String::from), &*program, &launch.argv, common.extra_args].concat();
        launch.env.extend(common.env.0.clone());
        launch
    }
}

#[async_trait]
impl<P: Preset> Agent for Named<P> {
    async fn run(&self, context: AgentContext<'_>) -> Result<AgentResult, Failure> {
        let mut ran = run::run(&context, &self.mounts, |scene| self.launch(scene)).await?;
        // Until its first reply the model has had no say, so it is not the model's work that failed.
        let ProxyReport { exhausted_limit, is_context_full, rejection } = &ran.report;
        if context.budget.turns() == 0
            && exhausted_limit.is_none()
            && !is_context_full
            && rejection.is_none()
        {
            if ran.was_not_started() && self.program.is_none() {
                let install =
                    P::PACKAGE.map(|it| format!("run `unirun install-agent {}`, or ", it.name));
                return Err(Failure::Config(format!(
                    "the agent is not in the sandbox; {}name it with `agent.program` and `agent.files`",
                    install.unwrap_or_default()
                )));
            }
            return Err(ran.ended_before_model_call());
        }
        if ran.output.exit_code == 0 && !self.preset.has_finished(&ran.output.stdout.text()) {
            ran.output.exit_code = 1;
        }
        ran.result(&context)
    }

    fn uses_model(&self) -> bool {
        true
    }

    fn needs_sandbox(&self) -> bool {
        true
    }

    fn mounts(&self) -> Vec<Mount> {
        self.mounts.clone()
    }
}

pub fn words<const N: usize>(words: [&str; N]) -> Vec<String> {
    words.map(String::from).into()
}

pub fn variables<const N: usize>(pairs: [(&str, &str); N]) -> Vec<(String, String)> {
    pairs.map(|(name, value)| (name.into(), value.into())).into()
}
