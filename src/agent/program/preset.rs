//! The code that all presets share: finding the program, and the common config keys.

use super::files::AgentFiles;
use super::install::{self, Package};
use super::run::{self, Launch, LaunchContext};
use crate::agent::traits::{Agent, AgentContext, AgentEntry};
use crate::base::outcome::{AgentResult, Failure};
use crate::base::typed::{self, Variables};
use crate::model::proxy::ProxyReport;
use crate::sandbox::{Entry, Files, Mount};
use crate::tools::{Feature, list_skills_dir};
use async_trait::async_trait;
use serde::de::DeserializeOwned;
use std::sync::Arc;

/// Activates a conda environment. SWE images activate the repository's only in login shells.
const IN_CONDA_ENV: &str = r#"for root in /opt/miniconda3 /opt/conda; do
    prefix=$root/envs/$1
    if [ -d "$prefix" ]; then
        export CONDA_DEFAULT_ENV="$1" CONDA_PREFIX="$prefix" PATH="$prefix/bin:$root/bin:$PATH"
        break
    fi
done
shift
exec "$@""#;

pub struct CommonConfig<'a> {
    pub files: &'a AgentFiles,
    pub env: &'a Variables,
    pub program: &'a [String],
    pub extra_args: &'a [String],
    pub conda_env: Option<&'a str>,
}

pub trait HasCommonConfig {
    fn common(&self) -> CommonConfig<'_>;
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
            /// The program in the sandbox, instead of the installed one.
            program: crate::base::typed::OneOrMany<String>,
            extra_args: Vec<String>,
            conda_env: Option<String>,
            $($(#[$meta])* $key: $type),*
        }

        impl super::preset::HasCommonConfig for $name {
            fn common(&self) -> super::preset::CommonConfig<'_> {
                super::preset::CommonConfig {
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

pub trait Preset: HasCommonConfig + DeserializeOwned + Send + Sync + 'static {
    /// The program to find on the sandbox's `PATH` if none is installed or configured.
    const PROGRAM: &str;
    const PACKAGE: Option<&Package>;
    /// The directory below the user's home in which an image may have skills for the program. The
    /// program no longer looks there, since it gets a directory of its own.
    const HOME_SKILLS: Option<&str> = None;

    /// What the program can use. It must find skills in `skills/` of the agent's directory.
    fn features(&self) -> &[Feature];

    /// The returned `argv` has the arguments only, without the program.
    fn launch(&self, context: &LaunchContext<'_>) -> Launch;

    /// The command given by this preset's own config keys, if any.
    fn configured_program(&self) -> Option<Vec<String>> {
        None
    }

    /// Whether `launch` follows [`LaunchContext::resumes`].
    fn can_resume(&self) -> bool {
        false
    }

    /// Whether the agent succeeded, for a program whose exit code does not say.
    fn has_finished(&self, _stdout: &str) -> bool {
        true
    }
}

struct PresetAgent<P> {
    preset: P,
    program: Option<Vec<String>>,
    /// Whether `program` is the one that `install-agent` installed.
    is_installed: bool,
    mounts: Vec<Mount>,
}

pub fn entry<P: Preset + schemars::JsonSchema>() -> AgentEntry {
    AgentEntry {
        parse: |config| Ok(Arc::new(PresetAgent::new(typed::parse::<P>(config)?))),
        keys: typed::keys_of::<P>(),
        operator_keys: &["files", "env", "extra_env", "program", "extra_args"],
        path_keys: &["files"],
        is_operator_only: false,
        schema: Some(P::json_schema),
    }
}

impl<P: Preset> PresetAgent<P> {
    fn new(preset: P) -> Self {
        let common = preset.common();
        let mut mounts = common.files.0.clone();
        let mut program = if common.program.is_empty() {
            preset.configured_program()
        } else {
            Some(common.program.to_vec())
        };
        let installed = P::PACKAGE.filter(|_| program.is_none()).and_then(install::find);
        let is_installed = installed.is_some();
        if let Some((mount, installed)) = installed {
            mounts.push(mount);
            program = Some(vec![installed]);
        }
        Self { preset, program, is_installed, mounts }
    }

    /// Links to the image's skills and the task's, which replace those of the same name.
    async fn skill_links(context: &AgentContext<'_>) -> Result<Files, Failure> {
        let mut links = Files::new();
        let Some(sandbox) = context.sandbox else { return Ok(links) };
        let in_home = P::HOME_SKILLS.map(|dir| sandbox.home().join(dir));
        for dir in in_home.iter().chain(&context.extensions.skills_dir) {
            for path in list_skills_dir(sandbox, dir).await? {
                let name = path.file_name().unwrap_or_default().display();
                let link = Entry::Link { target: path.display().to_string() };
                links.extend([("skills".into(), Entry::Dir), (format!("skills/{name}"), link)]);
            }
        }
        Ok(links)
    }

    fn launch(&self, context: &LaunchContext<'_>, skill_links: Files) -> Launch {
        let common = self.preset.common();
        let mut launch = self.preset.launch(context);
        launch.files.extend(skill_links);
        let wrapper = ["sh", "-c", IN_CONDA_ENV, "sh", common.conda_env.unwrap_or("testbed")];
        let program = self.program.clone().unwrap_or_else(|| vec![P::PROGRAM.into()]);
        launch.argv =
            [&wrapper.map(String::from), &*program, &launch.argv, common.extra_args].concat();
        launch.env.extend(common.env.0.clone());
        launch
    }
}

#[async_trait]
impl<P: Preset> Agent for PresetAgent<P> {
    async fn run(&self, context: AgentContext<'_>) -> Result<AgentResult, Failure> {
        context.extensions.check_skills(context.tool_context()).await?;
        context.extensions.check_servers(context.tool_context()).await?;
        let links = Self::skill_links(&context).await?;
        let mut program_output =
            run::run(&context, &self.mounts, |launch| self.launch(launch, links)).await?;
        // A failure before the model's first reply is not the model's, so it is an error.
        let ProxyReport { exhausted_limit, is_context_full, rejection } = &program_output.report;
        if context.budget.turns() == 0
            && exhausted_limit.is_none()
            && !is_context_full
            && rejection.is_none()
        {
            if program_output.was_not_started() && self.program.is_none() {
                let install =
                    P::PACKAGE.map(|it| format!("run `unirun install-agent {}`, or ", it.name));
                return Err(Failure::Config(format!(
                    "the agent is not in the sandbox; {}specify it with `agent.program` and `agent.files`",
                    install.unwrap_or_default()
                )));
            }
            if program_output.was_not_started()
                && let Some(package) = P::PACKAGE.filter(|_| self.is_installed)
            {
                return Err(program_output.could_not_start(&format!(
                    "it needs an image with glibc, and for another processor, \
                     `unirun install-agent {} --platform PLATFORM`",
                    package.name
                )));
            }
            return Err(program_output.ended_before_model_call());
        }
        if program_output.output.exit_code == 0
            && !self.preset.has_finished(&program_output.output.stdout.text())
        {
            program_output.output.exit_code = 1;
        }
        program_output.result(&context)
    }

    fn can_resume(&self) -> bool {
        self.preset.can_resume()
    }

    fn uses_model(&self) -> bool {
        true
    }

    fn supports(&self, feature: Feature) -> bool {
        self.preset.features().contains(&feature)
    }

    fn needs_sandbox(&self) -> bool {
        true
    }

    fn mounts(&self) -> Vec<Mount> {
        self.mounts.clone()
    }
}

pub fn arguments<const N: usize>(arguments: [&str; N]) -> Vec<String> {
    arguments.map(String::from).into()
}

pub fn variables<const N: usize>(pairs: [(&str, &str); N]) -> Vec<(String, String)> {
    pairs.map(|(name, value)| (name.into(), value.into())).into()
}
