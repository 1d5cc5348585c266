//! Turns a Dockerfile into the steps that build it, with every variable expanded.

mod config;
mod copy;
mod mode;
mod run;
mod stage;

pub use copy::{Copy, Source};
pub use mode::ModeChange;
pub use run::{Mount, MountContent, Run};

use super::Build;
use super::parser::{self, Instruction};
use super::variables::Variables;
use anyhow::{Context, Result, anyhow, bail, ensure};
use bollard::models::ImageConfig;
use serde::Serialize;
use stage::StagePlanner;
use std::collections::BTreeMap;
use std::path::{Component, Path, PathBuf};

/// Each instruction may hold a copy of all variables, so this bounds the size of a plan.
const MAX_INSTRUCTIONS: usize = 1000;

/// The stages that the image needs, by their position in the Dockerfile. The last is the image.
pub type Plan = BTreeMap<usize, Stage>;

#[derive(Debug)]
pub struct Stage {
    pub base: Origin,
    pub steps: Vec<Step>,
    pub config: ImageConfig,
    /// The variables at its end, which a stage that is based on it inherits.
    variables: Variables,
}

/// Where files come from.
#[derive(Debug, Clone, Copy, PartialEq, Serialize)]
pub enum Origin {
    Scratch,
    Context,
    /// An index into `Build::bases`.
    Image(#[serde(skip)] usize),
    /// An earlier stage.
    Stage(#[serde(skip)] usize),
}

/// An instruction that may change files.
#[derive(Debug)]
pub struct Step {
    /// Names the instruction in messages.
    pub location: String,
    pub action: Action,
}

/// Its serialized form is part of the cache key of the step's layer.
#[derive(Debug, Serialize)]
pub enum Action {
    Run(Run),
    Copy(Copy),
    /// Creates the missing directories of `path`, for `user`.
    MakeDir {
        path: PathBuf,
        user: String,
    },
}

impl Action {
    /// What the step reads, other than the stage's own files.
    pub fn origins(&self) -> Vec<Origin> {
        match self {
            Self::Run(run) => run.mounts.iter().map(|mount| mount.from).collect(),
            Self::Copy(copy) => vec![copy.from],
            Self::MakeDir { .. } => Vec::new(),
        }
    }
}

/// What all stages share.
struct Planner<'a> {
    build: &'a Build,
    base_configs: &'a [&'a ImageConfig],
    escape: char,
    /// The arguments before the first `FROM`.
    globals: Variables,
    /// The stages so far, and their names. An error matters only if the image needs that stage.
    stages: Vec<(Option<String>, Result<Stage>)>,
}

/// Plans a build. `base_configs` matches `build.bases`.
pub fn plan(build: &Build, base_configs: &[&ImageConfig]) -> Result<Plan> {
    let parser::Instructions { escape, list } = parser::parse(&build.text);
    ensure!(
        list.len() <= MAX_INSTRUCTIONS,
        "the Dockerfile has over {MAX_INSTRUCTIONS} instructions"
    );
    let globals = Variables::for_platform();
    let mut planner = Planner { build, base_configs, escape, globals, stages: Vec::new() };
    for instructions in list.chunk_by(|_, next| next.keyword != "FROM") {
        if instructions[0].keyword == "FROM" {
            planner.add_stage(&instructions[0], &instructions[1..])?;
            continue;
        }
        for instruction in instructions {
            planner.add_globals(instruction).with_context(|| instruction.location())?;
        }
    }
    planner.into_needed_stages()
}

impl Planner<'_> {
    fn add_globals(&mut self, instruction: &Instruction) -> Result<()> {
        ensure!(instruction.keyword == "ARG", "only ARG may come before the first FROM");
        for (name, word) in instruction.assignments(self.escape)? {
            if let Some(word) = word {
                let value = self.globals.expand(word, self.escape)?;
                self.globals.set(name, &value)?;
            }
        }
        Ok(())
    }

    fn add_stage(&mut self, from: &Instruction, body: &[Instruction]) -> Result<()> {
        let words: Vec<_> = from.words(self.escape).map(|word| word.text).collect();
        let (image, name) = match words[..] {
            [image] => (image, None),
            [image, word, name] if word.eq_ignore_ascii_case("AS") => (image, Some(name)),
            _ => bail!("{}: expected FROM IMAGE, or FROM IMAGE AS NAME", from.location()),
        };
        let stage = match self.find(image) {
            Ok(base) => StagePlanner::plan(self, from, base, body),
            Err(error) => Err(error.context(from.location())),
        };
        self.stages.push((name.map(str::to_lowercase), stage));
        Ok(())
    }

    /// Finds the stage or image that `FROM` or `--from` names.
    fn find(&self, word: &str) -> Result<Origin> {
        let name = self.globals.expand(word, self.escape)?;
        let lowercase = Some(name.to_lowercase());
        let by_name = self.stages.iter().rposition(|(own, _)| *own == lowercase);
        let by_number = name.parse().ok().filter(|index| *index < self.stages.len());
        if let Some(index) = by_name.or(by_number) {
            return Ok(Origin::Stage(index));
        }
        if name == "scratch" {
            return Ok(Origin::Scratch);
        }
        let index = self.build.bases.iter().position(|base| *base == name);
        let unknown = || format!("{name:?} is no earlier stage, and no image of this Dockerfile");
        Ok(Origin::Image(index.with_context(unknown)?))
    }

    /// A stage's config and variables before its first instruction.
    fn initial_state(&self, base: Origin) -> Result<(ImageConfig, Variables)> {
        match base {
            Origin::Stage(index) => match &self.stages[index].1 {
                Ok(stage) => Ok((stage.config.clone(), stage.variables.clone())),
                Err(error) => Err(anyhow!("{error:#}")),
            },
            Origin::Image(index) => config::inherit(self.base_configs[index].clone()),
            Origin::Scratch | Origin::Context => config::inherit(ImageConfig::default()),
        }
    }

    fn context(&self) -> Result<Origin> {
        ensure!(
            self.build.copies_files,
            "the build has no context, because the Dockerfile itself copies no files"
        );
        Ok(Origin::Context)
    }

    fn into_needed_stages(self) -> Result<Plan> {
        let mut needed = vec![Origin::Stage(self.stages.len().saturating_sub(1))];
        let mut plan = Plan::new();
        for (index, (_, stage)) in self.stages.into_iter().enumerate().rev() {
            if needed.contains(&Origin::Stage(index)) {
                let stage = stage?;
                needed.push(stage.base);
                needed.extend(stage.steps.iter().flat_map(|step| step.action.origins()));
                plan.insert(index, stage);
            }
        }
        Ok(plan)
    }
}

/// Joins `path` to `dir`, and removes `.` and `..`. The result is absolute, and `..` stops at `/`.
pub fn absolute(dir: impl AsRef<Path>, path: impl AsRef<Path>) -> PathBuf {
    let mut result = PathBuf::from("/");
    for part in dir.as_ref().join(path).components() {
        match part {
            Component::Normal(name) => result.push(name),
            Component::ParentDir => _ = result.pop(),
            _ => {}
        }
    }
    result
}

#[cfg(test)]
mod tests;
