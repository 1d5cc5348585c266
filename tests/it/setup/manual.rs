//! Runs the commands of the manual and of the example workflow.
//!
//! Each `unirun` command in an `sh` block is parsed, and then run, page by page, in a copy of the
//! repository's examples. Every `--base-url` points to a scripted model, and a `runs/NAME` that is
//! read before it exists is created from the demo. A command is only parsed if it serves or
//! downloads, uses a shell variable, or reads a file that the user must supply.
//!
//! A `# Needs Docker` comment moves a command to the Docker test. With any other `# Needs` comment,
//! the command is only parsed. On its own line, such a comment applies to the rest of its block.

use super::pages::{self, Command, Page};
use crate::support::*;
use clap::error::ErrorKind;
use std::path::{Path, PathBuf};

/// The ids of the arguments that name an input path.
const INPUTS: [&str; 8] =
    ["config", "dataset", "loader", "solution", "run", "runs", "baseline", "candidate"];
/// The commands that exit on their own and download nothing.
const RUNNABLE: &str = "run inspect-dataset verify-grader regrade report show compare export select init doctor schema completions";
const BUNDLED: [&str; 3] = ["configs", "datasets", "examples"];

struct PageRunner {
    project: Project,
    dir: PathBuf,
    model: Model,
}

fn copy(arguments: &[String], dir: &Path) {
    let copied = std::process::Command::new("cp").args(arguments).current_dir(dir).status();
    assert!(copied.unwrap().success());
}

impl PageRunner {
    fn new() -> Self {
        let project = Project::empty();
        for name in BUNDLED {
            copy(&["-r".into(), bundled(name), ".".into()], &project.path(""));
        }
        let model = Model::new(|_| Reply::call("submit", "{}"));
        Self { dir: project.path(""), project, model }
    }

    /// Parses a command, runs it if possible, and returns whether it ran.
    fn run_if_possible(&mut self, command: &Command, has_docker: bool) -> bool {
        let Some(arguments) = command.arguments() else {
            let is_here = |name| Path::new(name).is_relative() && self.dir.join(name).is_dir();
            match command.words.as_slice() {
                [cd, dir] if cd == "cd" && is_here(dir) => self.dir.push(dir),
                [cp, _, dir, _] if cp == "cp" && is_here(dir) => {
                    copy(&command.words[1..], &self.dir)
                }
                _ => {}
            }
            return false;
        };
        let matches = pages::parse(arguments).unwrap_or_else(|error| panic!("{command}\n{error}"));
        let is_for_this_test = command.needs.as_deref() == has_docker.then_some("Docker");
        let is_plain = RUNNABLE.split(' ').any(|name| name == arguments[0])
            && !arguments.iter().any(|word| word.contains('$'));
        if !(is_for_this_test && is_plain && self.has_inputs(&matches)) {
            return false;
        }
        let ran = self.run(arguments, has_docker);
        let is_gate = |word: &String| word == "--min-reward" || word == "--max-drop";
        // The scripted model solves nothing.
        let may_fail = arguments.iter().any(is_gate) && !arguments.iter().any(|it| it == "oracle");
        assert!(
            ran.code == 0 || (ran.code == 1 && may_fail),
            "{command}\n{}{}\n(if it can't run here, say why with `# Needs ...`)",
            ran.stdout,
            ran.stderr
        );
        true
    }

    fn has_inputs(&self, matches: &clap::ArgMatches) -> bool {
        if let Some((_, matches)) = matches.subcommand() {
            return self.has_inputs(matches);
        }
        let given = INPUTS.iter().filter_map(|id| matches.try_get_raw(id).ok()?).flatten();
        given.map(Path::new).all(|path| {
            if let Some(name) = path.strip_prefix("runs").ok().and_then(|rest| rest.iter().next())
                && !self.dir.join(path).exists()
            {
                let config = self.project.path("configs/model.yaml");
                let line = format!(
                    "run --config {} --base-url URL --model m --task [bp]* --samples 3 --out runs/{}",
                    config.display(),
                    name.display()
                );
                self.run(&shlex::split(&line).unwrap(), false).exits(0);
            }
            self.dir.join(path).exists() || BUNDLED.iter().any(|top| path.starts_with(top))
        })
    }

    fn run(&self, arguments: &[String], has_docker: bool) -> RunOutput {
        let mut words: Vec<_> = arguments.iter().map(String::as_str).collect();
        for index in 1..words.len() {
            if words[index - 1].ends_with("base-url") {
                words[index] = &self.model.url;
            }
        }
        let is_elsewhere = |word: &&str| word.contains("://") && *word != self.model.url;
        assert!(!words.iter().any(is_elsewhere), "{words:?} names a host; add `# Needs ...`");
        // It would wait for Ctrl-C.
        words.retain(|word| *word != "--hold");
        if words.contains(&"--all") {
            words.extend(["--limit", "1"]);
        }
        let mirror = format!("sandbox.image_map={{from: python, to: '{IMAGE}'}}");
        if has_docker {
            let options = "sandbox.sandbox_kwargs={pull_policy: never, image_budget_mb: 0}";
            words.extend(["--set", &mirror, "--set", options, "--set", "run.no_network=true"]);
        }
        let mut command = self.project.command(&words);
        command.current_dir(&self.dir);
        command
            .envs(["XDG_STATE_HOME", "XDG_DATA_HOME"].map(|name| (name, self.project.path(name))));
        command.env("KUBECONFIG", self.project.path("none")).env_remove("KUBERNETES_SERVICE_HOST");
        if !has_docker {
            command.env("DOCKER_HOST", format!("unix://{}", self.project.path("none").display()));
        }
        self.project.ran(command.output().unwrap())
    }
}

/// Returns how many commands ran.
fn run_every_page(has_docker: bool) -> usize {
    let run_if_possible = move |page: Page| {
        let (mut runner, commands) = (PageRunner::new(), page.commands());
        let ran = commands.iter().filter(|command| runner.run_if_possible(command, has_docker));
        ran.inspect(|command| println!("ran {command}")).count()
    };
    let threads: Vec<_> = pages::all()
        .into_iter()
        .map(|page| std::thread::spawn(move || run_if_possible(page)))
        .collect();
    let counts: Vec<_> = threads.into_iter().map(|runner| runner.join()).collect();
    counts.into_iter().map(|count| count.expect("a page's command failed")).sum()
}

#[test]
fn the_documented_commands_run() {
    Provider::Native.require();
    assert!(run_every_page(false) >= 20);
}

#[test]
#[ignore = "needs Docker"]
fn the_documented_docker_commands_run() {
    assert!(run_every_page(true) >= 2);
}

#[test]
fn inline_commands_use_real_flags() {
    let quoted = regex::Regex::new("`unirun ([a-z][^`]*)`").unwrap();
    for page in pages::all() {
        for found in quoted.captures_iter(&page.text) {
            let kind = pages::parse(&shlex::split(&found[1]).unwrap()).err().map(|it| it.kind());
            let is_unknown =
                matches!(kind, Some(ErrorKind::UnknownArgument | ErrorKind::InvalidSubcommand));
            assert!(!is_unknown, "{}: {}", page.path.display(), &found[0]);
        }
    }
}

#[test]
fn links_point_to_existing_files_and_headings() {
    let link = regex::Regex::new(r"\]\(([^):#]*)(?:#([^)]*))?\)").unwrap();
    let anchor = |heading: &str| {
        let words = heading.trim_start_matches('#').trim().to_lowercase().replace(' ', "-");
        words.replace(|letter: char| !letter.is_alphanumeric() && !"-_".contains(letter), "")
    };
    for page in pages::all() {
        let prose: String = page.text.split("```").step_by(2).collect();
        for found in link.captures_iter(&prose) {
            let target = match &found[1] {
                "" => page.path.clone(),
                name => page.path.with_file_name(name),
            };
            let has_heading = |wanted: regex::Match| {
                let text = std::fs::read_to_string(&target).unwrap();
                text.lines().any(|line| line.starts_with('#') && anchor(line) == wanted.as_str())
            };
            let is_whole = target.exists() && found.get(2).is_none_or(has_heading);
            assert!(is_whole, "{}: {}", page.path.display(), &found[0]);
        }
    }
}

#[test]
fn every_help_has_an_example_of_its_own_command() {
    fn check(command: &clap::Command, name: &str) {
        let help = command.get_after_help().map(ToString::to_string).unwrap_or_default();
        assert!(help.starts_with("Example") && help.contains(name), "`{name}` has no example");
        for example in pages::commands_in(&help, Path::new(name)) {
            if let Some(Err(error)) = example.arguments().map(pages::parse) {
                panic!("{example}\n{error}");
            }
        }
        for inner in command.get_subcommands().filter(|inner| !inner.is_hide_set()) {
            check(inner, &format!("{name} {}", inner.get_name()));
        }
    }
    check(&unirun::internals::command(), "unirun");
}

#[test]
fn every_option_of_a_run_is_in_the_manual() {
    let page = std::fs::read_to_string("docs/configuration.md").unwrap();
    let schema = unirun::Registries::default().schema().to_value();
    for key in schema["definitions"]["run"]["properties"].as_object().unwrap().keys() {
        assert!(page.contains(&format!("`{key}`")), "docs/configuration.md lacks `{key}`");
    }
}
