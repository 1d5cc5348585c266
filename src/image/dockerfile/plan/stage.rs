//! Plans the instructions of one stage.

use super::{Action, Origin, Planner, Stage, Step, absolute, config, copy, run};
use crate::image::dockerfile::parser::{self, Instruction};
use anyhow::{Context, Result, bail, ensure};
use std::path::PathBuf;

pub struct StagePlanner<'a> {
    pub(super) planner: &'a Planner<'a>,
    pub(super) stage: Stage,
    /// The stage has its own `CMD`, which a later `ENTRYPOINT` keeps.
    has_cmd: bool,
}

impl<'a> StagePlanner<'a> {
    pub(super) fn plan(
        planner: &'a Planner<'a>,
        from: &Instruction,
        base: Origin,
        body: &[Instruction],
    ) -> Result<Stage> {
        check_platform(planner, from).with_context(|| from.location())?;
        let (mut config, variables) = planner.initial_state(base)?;
        let triggers = config.on_build.take().unwrap_or_default();
        let stage = Stage { base, steps: Vec::new(), config, variables };
        let mut this = Self { planner, stage, has_cmd: false };

        let triggers = parser::parse(&triggers.join("\n")).list;
        ensure!(triggers.len() <= super::MAX_INSTRUCTIONS, "the base has too many triggers");
        for trigger in &triggers {
            let location =
                format!("line {} (`ONBUILD {}` of the base)", from.line, trigger.excerpt());
            this.add(trigger, location)?;
        }
        for instruction in body {
            this.add(instruction, instruction.location())?;
        }
        Ok(this.stage)
    }

    fn add(&mut self, instruction: &Instruction, location: String) -> Result<()> {
        if let Some(action) = self.apply(instruction).with_context(|| location.clone())? {
            self.stage.steps.push(Step { location, action });
        }
        Ok(())
    }

    /// Updates the config and the variables, and returns what the instruction does to the files.
    fn apply(&mut self, instruction: &Instruction) -> Result<Option<Action>> {
        if let Some(name) = &instruction.unterminated {
            bail!("no line ends the here-document {name:?}");
        }
        let keyword = instruction.keyword.as_str();
        let arguments = instruction.arguments();
        ensure!(
            !arguments.is_empty() || matches!(keyword, "CMD" | "ENTRYPOINT"),
            "expected an instruction with arguments"
        );
        ensure!(
            instruction.flags.is_empty()
                || matches!(keyword, "RUN" | "COPY" | "ADD" | "HEALTHCHECK"),
            "this instruction takes no flags"
        );
        match keyword {
            "RUN" => return Ok(Some(Action::Run(run::plan(self, instruction)?))),
            "COPY" | "ADD" => return Ok(Some(Action::Copy(copy::plan(self, instruction)?))),
            "WORKDIR" => {
                let path = absolute(self.workdir(), self.expand(arguments)?);
                self.stage.config.working_dir = Some(path.to_string_lossy().into());
                return Ok(Some(Action::MakeDir { path, user: self.user() }));
            }
            "ARG" => self.set_arguments(instruction)?,
            "ENV" => {
                for (name, value) in self.expand_pairs(instruction)? {
                    self.stage.variables.set(&name, &value)?;
                    config::set_env(&mut self.stage.config, &name, &value);
                }
            }
            "LABEL" => {
                let labels = self.expand_pairs(instruction)?;
                self.stage.config.labels.get_or_insert_default().extend(labels);
            }
            "CMD" => {
                self.stage.config.cmd = Some(self.command(instruction));
                self.has_cmd = true;
            }
            "ENTRYPOINT" => {
                self.stage.config.entrypoint = Some(self.command(instruction));
                if !self.has_cmd {
                    self.stage.config.cmd = None;
                }
            }
            "SHELL" => {
                let shell = instruction.json().filter(|argv| !argv.is_empty());
                self.stage.config.shell = Some(shell.context("expected a JSON array of strings")?);
            }
            "HEALTHCHECK" => {
                let check = config::health_check(instruction, self.planner.escape)?;
                self.stage.config.healthcheck = Some(check);
            }
            "VOLUME" => {
                for word in instruction.list() {
                    let path = self.expand(&word)?;
                    config::add_volume(&mut self.stage.config, path)?;
                }
            }
            "EXPOSE" => {
                for ports in self.expand(arguments)?.split_whitespace() {
                    config::expose(&mut self.stage.config, ports)?;
                }
            }
            "USER" => self.stage.config.user = Some(self.expand(arguments)?),
            "STOPSIGNAL" => self.stage.config.stop_signal = Some(self.expand(arguments)?),
            "ONBUILD" => {
                let inner = instruction.without_onbuild(self.planner.escape).keyword;
                let is_allowed = !matches!(inner.as_str(), "ONBUILD" | "FROM" | "MAINTAINER");
                ensure!(is_allowed, "{inner} can't be a trigger");
                let triggers = self.stage.config.on_build.get_or_insert_default();
                triggers.push(instruction.arguments_with_heredocs());
            }
            "MAINTAINER" => {}
            _ => bail!("unknown instruction; does the previous line lack a `\\` at its end?"),
        }
        Ok(None)
    }

    fn set_arguments(&mut self, instruction: &Instruction) -> Result<()> {
        for (name, word) in instruction.assignments(self.planner.escape)? {
            let value = match word {
                Some(word) => Some(self.expand(word)?),
                None => self.planner.globals.get(name).map(String::from),
            };
            if let Some(value) = value {
                self.stage.variables.set(name, &value)?;
            }
        }
        Ok(())
    }

    /// Every pair sees the variables as they were before the instruction.
    fn expand_pairs(&self, instruction: &Instruction) -> Result<Vec<(String, String)>> {
        let mut pairs = Vec::new();
        for (name, word) in instruction.assignments(self.planner.escape)? {
            pairs.push((self.expand(name)?, self.expand(word.unwrap_or_default())?));
        }
        Ok(pairs)
    }

    pub(super) fn expand(&self, word: &str) -> Result<String> {
        self.stage.variables.expand(word, self.planner.escape)
    }

    pub(super) fn workdir(&self) -> PathBuf {
        absolute("/", self.stage.config.working_dir.as_deref().unwrap_or_default())
    }

    pub(super) fn user(&self) -> String {
        self.stage.config.user.clone().unwrap_or_default()
    }

    /// The program and the arguments of an instruction in exec form or in shell form.
    pub(super) fn command(&self, instruction: &Instruction) -> Vec<String> {
        instruction.json().unwrap_or_else(|| self.in_shell(instruction.arguments_with_heredocs()))
    }

    pub(super) fn in_shell(&self, script: String) -> Vec<String> {
        let shell = self.stage.config.shell.clone().filter(|argv| !argv.is_empty());
        let mut argv = shell.unwrap_or_else(|| vec!["/bin/sh".into(), "-c".into()]);
        argv.push(script);
        argv
    }
}

/// Base images are pulled for this machine, so a stage for another one would get the wrong files.
fn check_platform(planner: &Planner, from: &Instruction) -> Result<()> {
    let own = crate::image::dockerfile::variables::architecture();
    for (name, word) in from.flag_values(planner.escape) {
        ensure!(name == "platform", "unknown flag {name:?}");
        let platform = planner.globals.expand(&word, planner.escape)?;
        let mut parts = platform.split('/').filter(|part| !matches!(*part, "linux" | ""));
        let architecture = match parts.next() {
            Some("x86_64" | "x86-64") => "amd64",
            Some("aarch64") => "arm64",
            other => other.unwrap_or(own),
        };
        ensure!(
            architecture == own,
            "the stage is for {platform:?}, but the native provider can build only for linux/{own}"
        );
    }
    Ok(())
}
