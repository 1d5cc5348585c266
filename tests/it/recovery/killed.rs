//! What a killed runner leaves on disk, and how a resume handles it.

use super::{refusal, solving};
use crate::support::*;
use std::fs;
use std::io::Write;

#[test]
fn a_resume_after_a_kill_keeps_scored_episodes_and_runs_the_rest() {
    let ids = ["s0", "s1", "s2", "f0", "f1", "u0", "u1", "u2"];
    let rows = ids.map(|id| task(id, json!([format!("echo 42 > answer # {id}")])));
    let config = json!({"run": {"concurrency": 1, "spare_sandboxes": 0}});
    let project = Project::new(Provider::Local, config, &rows);
    let model = Model::new(|request| match request.prompt() {
        prompt if prompt.contains("# f") => refusal(),
        prompt if prompt.contains("# u") => Reply::never(),
        _ => request.obey(),
    });
    let mut runner = project.run_command(Some(&model), &[]).spawn().unwrap();
    eventually("the sixth waits", || model.requests().len() == 3 * 2 + 2 + 1);
    runner.kill().and_then(|()| runner.wait()).unwrap();
    let mut lines =
        fs::File::options().append(true).open(project.path("out/results.jsonl")).unwrap();
    lines.write_all(br#"{"task_id": "u0", "status": "sco"#).unwrap();
    let kept = fs::read(project.path("out/episodes/s1/0/result.json")).unwrap();

    assert_has!(project.run(&["--set", "timeout=5"]).exits(2).stderr, "`tasks.file_tasks.timeout`");
    project.write_rows(&[&[solving("s0")], &rows[1..]].concat());
    assert_has!(project.run(&[]).exits(2).stderr, "the task `s0` has changed (rows.jsonl:1)");

    project.write_rows(&rows);
    let model = Model::obedient();
    assert_eq!(project.run_with(&model, &[]).exits(0).rewards(), [Some(1.0); 8]);
    let asked = model.requests().into_iter().filter(|request| request.turn() == 0);
    let asked: Vec<_> = asked.map(|request| request.prompt().to_string()).collect();
    assert_eq!(
        asked,
        rows[3..].iter().map(|row| row["prompt"].as_str().unwrap()).collect::<Vec<_>>()
    );
    assert_eq!(fs::read(project.path("out/episodes/s1/0/result.json")).unwrap(), kept);
}

#[test]
fn a_runner_killed_in_turn_five_leaves_four_turns_and_their_tokens_count() {
    let steps: Vec<_> = (1..=5).map(|turn| format!("echo turn {turn}")).collect();
    let project = Project::local(&[task("t", json!(steps))]);
    let model =
        Model::new(|request| if request.turn() == 4 { Reply::never() } else { request.obey() });
    let mut runner = project.run_command(Some(&model), &[]).spawn().unwrap();
    eventually("turn 5 waits", || model.requests().len() == 5);
    runner.kill().and_then(|()| runner.wait()).unwrap();

    let ran = project.run(&[]).exits(0);
    let killed = ran.episode("t").join("attempts/0");
    let trace = unirun::internals::read_trace(&killed.join("trace.jsonl")).unwrap();
    let on_disk: Vec<_> =
        trace.map(Result::unwrap).map(|it| (it.request, it.result.response)).collect();
    let sent: Vec<_> =
        model.requests().iter().map(|it| (it.text.clone(), Some(it.obey().body))).collect();
    assert_eq!(on_disk, sent[..4]);
    assert_has!(fs::read_to_string(killed.join("episode.log")).unwrap(), "\n    turn 4\n");
    assert_eq!(ran.result("t")["earlier"]["usage"]["input_tokens"], 400);
}

#[test]
fn files_that_a_power_cut_left_empty_lose_only_themselves() {
    let project = Project::local(&[solving("a"), solving("b")]);
    let kept = project.run(&[]).exits(0).result("a");
    for name in ["run.json", "results.jsonl", "episodes/b/0/result.json"] {
        project.write(&format!("out/{name}"), "");
    }
    assert_has!(project.run(&["--set", "timeout=5"]).exits(2).stderr, "can't resume");
    let ran = project.run(&[]).exits(0);
    assert_eq!((ran.rewards(), ran.result("a")), (vec![Some(1.0); 2], kept));
}
