//! `run --hold`.

use crate::support::*;
use rustix::process::{Pid, Signal, kill_process};
use std::io::{BufRead, BufReader, Write};
use std::process::{Child, Command, Stdio};

on_providers!([local, native, docker, docker_writable] {
    the_printed_command_enters_the_sandbox_as_the_agent_left_it,
    a_server_of_a_task_graded_in_place_lasts_until_ctrl_c,
});

/// A run that holds its sandbox.
struct Holding {
    runner: Option<Child>,
    command: String,
}

/// A test that fails must not leave it waiting for ever.
impl Drop for Holding {
    fn drop(&mut self) {
        if let Some(mut runner) = self.runner.take() {
            let _ = runner.kill().and_then(|()| runner.wait());
        }
    }
}

impl Holding {
    fn start(project: &Project) -> Self {
        let model = Model::obedient();
        let flags = ["--hold", "--task", "t", "--concurrency", "1", "--spare-sandboxes", "0"];
        let mut runner = project.run_command(Some(&model), &flags).spawn().unwrap();
        let mut said = String::new();
        let lines = BufReader::new(runner.stderr.as_mut().unwrap()).lines().map(Result::unwrap);
        let command = lines.inspect(|line| said += line).find(|line| line.starts_with("  "));
        Self { runner: Some(runner), command: command.expect(&said) }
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
    let holding = Holding::start(&project);
    assert!(!holding.command.contains("secret"));
    let typed = r#"cat answer; [ $(id -u) = $(cat ~/uid) ] && echo "$TOKEN$OPENAI_API_KEY""#;
    assert_eq!(holding.enter(typed), "42\nit's secret\n");
    assert_eq!(project::read_json(&project.path("out/run.json"))["complete"], true);

    assert_eq!(holding.interrupt(&project).exits(0).rewards(), [Some(1.0)]);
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
    let holding = Holding::start(&project);
    assert_eq!((holding.enter("cat answer"), sleepers(&marker)), ("41\n".into(), 1));
    assert_eq!(holding.interrupt(&project).exits(1).rewards(), [Some(0.5)]);
    assert_eq!(sleepers(&marker), 0);
}

#[test]
fn it_takes_one_episode_and_does_not_wait_where_there_is_nothing_to_hold() {
    let project = Project::local(&[task("a", json!([])), task("b", json!([]))]);
    assert_has!(project.run(&["--hold"]).exits(2).stderr, "2 tasks", "--task ID");
    let twice = project.run(&["--hold", "--task", "a", "--samples", "2"]);
    assert_has!(twice.exits(2).stderr, "--samples 1");
    project.run(&["--task", "a"]).exits(0);
    assert_has!(project.run(&["--hold", "--task", "a"]).exits(0).stderr, "nothing to hold");
}
