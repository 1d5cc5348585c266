//! `run --hold`.

use crate::support::*;
use rustix::process::{Pid, Signal, kill_process};
use std::io::{BufRead, BufReader, Write};
use std::process::{Child, Command, Stdio};

on_providers!([local, native, native_image, docker, docker_writable] {
    the_printed_command_enters_the_sandbox_as_the_agent_left_it,
    a_server_of_a_task_graded_in_place_lasts_until_ctrl_c,
});

/// A run that holds its sandbox.
struct HeldRun {
    runner: Option<Child>,
    command: String,
}

/// Kills the runner if the test fails, because it would wait forever.
impl Drop for HeldRun {
    fn drop(&mut self) {
        if let Some(mut runner) = self.runner.take() {
            let _ = runner.kill().and_then(|()| runner.wait());
        }
    }
}

impl HeldRun {
    fn start(project: &Project) -> Self {
        let model = Model::obedient();
        let flags = ["--hold", "--task", "t", "--concurrency", "1", "--spare-sandboxes", "0"];
        let mut runner = project.run_command(Some(&model), &flags).spawn().unwrap();
        let mut output = String::new();
        let lines = BufReader::new(runner.stderr.as_mut().unwrap()).lines().map(Result::unwrap);
        let command = lines.inspect(|line| output += line).find(|line| line.starts_with("  "));
        Self { runner: Some(runner), command: command.expect(&output) }
    }

    /// What the commands print when they are typed into the shell.
    fn enter(&self, typed: &str) -> String {
        let mut shell = Command::new("sh")
            .args(["-c", &self.command.replace(" -it ", " -i ")])
            .env("OPENAI_API_KEY", project::KEY)
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()
            .unwrap();
        shell.stdin.take().unwrap().write_all(typed.as_bytes()).unwrap();
        String::from_utf8(shell.wait_with_output().unwrap().stdout).unwrap()
    }

    fn interrupt(mut self, project: &Project) -> RunOutput {
        let runner = self.runner.take().unwrap();
        kill_process(Pid::from_child(&runner), Signal::INT).unwrap();
        project.ran(runner.wait_with_output().unwrap())
    }
}

fn the_printed_command_enters_the_sandbox_as_the_agent_left_it(provider: Provider) {
    let steps = json!(["echo 42 > answer; id -u > ~/uid"]);
    let config = json!({"sandbox": {"env": {"TOKEN": "it's secret"}}});
    let project = Project::new(provider, config, &[task("t", steps), task("other", json!([]))]);
    let held = HeldRun::start(&project);
    assert!(!held.command.contains("secret"));
    let typed = r#"cat answer; [ $(id -u) = $(cat ~/uid) ] && echo "$TOKEN$OPENAI_API_KEY""#;
    assert_eq!(held.enter(typed), "42\nit's secret\n");
    assert_eq!(project::read_json(&project.path("out/run.json"))["complete"], true);

    assert_eq!(held.interrupt(&project).exits(0).rewards(), [Some(1.0)]);
    assert_eq!(std::fs::read_dir(project.path("attempts")).into_iter().flatten().count(), 0);
    assert!(
        matches!(provider, Provider::Local | Provider::Native) || project.containers().is_empty()
    );
}

fn a_server_of_a_task_graded_in_place_lasts_until_ctrl_c(provider: Provider) {
    let marker = marker();
    let steps = json!([format!("echo 41 > answer; (setsid sleep {marker} &)")]);
    let config = json!({"grading": "in_place", "run": {"min_reward": 1}});
    let project = Project::new(provider, config, &[task("t", steps)]);
    let held = HeldRun::start(&project);
    assert_eq!((held.enter("cat answer"), sleepers(&marker)), ("41\n".into(), 1));
    assert_eq!(held.interrupt(&project).exits(1).rewards(), [Some(0.5)]);
    assert_eq!(sleepers(&marker), 0);
}

fn two_tasks() -> Project {
    Project::local(&[task("a", json!([])), task("b", json!([]))])
}

#[test]
fn hold_rejects_several_tasks() {
    assert_has!(two_tasks().run(&["--hold"]).exits(2).stderr, "2 tasks", "--task ID");
}

#[test]
fn hold_rejects_several_samples() {
    let ran = two_tasks().run(&["--hold", "--task", "a", "--samples", "2"]);
    assert_has!(ran.exits(2).stderr, "--samples 1");
}

#[test]
fn hold_does_not_wait_if_the_episode_is_already_scored() {
    let project = two_tasks();
    project.run(&["--task", "a"]).exits(0);
    assert_has!(project.run(&["--hold", "--task", "a"]).exits(0).stderr, "nothing to hold");
}
