//! What has changed since a run began is refused by name, or run again.

use super::solving;
use crate::support::project::read_json;
use crate::support::providers::docker;
use crate::support::*;

/// The ids of the tasks that were run again.
fn rerun(project: &Project, arguments: &[&str]) -> (RunOutput, Vec<String>) {
    let stored = std::fs::read_to_string(project.path("out/results.jsonl")).unwrap();
    let ran = project.run(&[arguments, &["--rerun-changed"]].concat()).exits(0);
    let new =
        ran.results().into_iter().filter(|it| !stored.contains(it["session_id"].as_str().unwrap()));
    let ids = new.map(|result| result["task_id"].as_str().unwrap().into()).collect();
    (ran, ids)
}

#[test]
fn only_changed_tasks_run_again_and_what_they_had_is_kept() {
    let project = Project::local(&["same", "changed", "gone"].map(solving));
    project.run(&[]).exits(0);
    project.write_rows(&[solving("same"), task("changed", json!(["echo 41 > answer"]))]);
    assert_has!(
        project.run(&[]).exits(2).stderr,
        "run 2 scored episodes again with --rerun-changed"
    );
    let (ran, ids) = rerun(&project, &[]);
    assert_eq!((ran.rewards(), ids), (vec![Some(1.0), Some(0.5)], vec!["changed".into()]));
    for id in ["changed", "gone"] {
        assert_eq!(read_json(&ran.episode(id).join("attempts/0/result.json"))["reward"], 1.0);
    }
    assert!(rerun(&project, &[]).1.is_empty());
}

#[test]
fn rerun_changed_needs_a_named_run() {
    let project = Project::local(&[solving("t")]);
    let unnamed = project.unirun(&["run", "--config", "config.yaml", "--rerun-changed"]);
    assert_has!(unnamed.exits(2).stderr, "needs --out");
}

#[test]
fn a_familys_settings_affect_only_its_own_tasks() {
    let question = json!({"id": "asked", "name": "answer", "prompt": "[]", "answer": "42"});
    let project = Project::local(&[solving("built"), question]);
    let configure = |turns: usize| {
        let tasks = json!([{"name": "file_tasks", "sandbox": {"provider": "local"}}, {"name": "answer", "max_turns": turns, "sandbox": {"provider": "local"}}]);
        project.write(
            "config.yaml",
            json!({"tasks": tasks, "run": {"dataset": "rows.jsonl"}}).to_string(),
        );
    };
    configure(3);
    project.run(&[]).exits(0);
    configure(4);
    assert_has!(project.run(&[]).exits(2).stderr, "`tasks.answer.max_turns` was 3, and is now 4");
    assert_eq!(rerun(&project, &[]).1, ["asked"]);
    project.run(&[]).exits(0);
}

#[test]
fn an_agents_file_is_refused_when_its_content_changes_and_not_when_it_is_only_saved() {
    let config = json!({"agent": {"name": "predictions", "file": "preds.json"}});
    let project = Project::new(Provider::Local, config, &[solving("t")]);
    let predict =
        |patch: &str| project.write("preds.json", json!({"t": {"model_patch": patch}}).to_string());
    predict("no patch");
    project.run(&[]).exits(0);
    predict("no patch");
    project.run(&[]).exits(0);
    predict("");
    assert_has!(project.run(&[]).exits(2).stderr, "preds.json has changed");
    assert_eq!(rerun(&project, &[]).0.result("t")["agent_info"]["prediction"], "empty");
    project.run(&[]).exits(0);
}

#[test]
fn a_change_in_a_large_agent_directory_is_noticed_except_in_tool_caches() {
    let agent = json!({"name": "command", "command": ["true"], "files": {"tool": "tool"}});
    let project = Project::new(Provider::Local, json!({"agent": agent}), &[solving("t")]);
    let model = Model::obedient();
    let run = || {
        let mut command = project.run_command(Some(&model), &[]);
        project.ran(command.output().unwrap())
    };
    (0..600).for_each(|number| project.write(&format!("tool/lib/{number}.py"), "a = 1"));
    run().exits(0);
    assert_eq!(std::fs::read_dir(project.path("state/unirun/digests")).unwrap().count(), 1);
    ["tool/lib/__pycache__/7.pyc", "tool/.git/index"]
        .iter()
        .for_each(|name| project.write(name, ""));
    run().exits(0);

    let file = std::fs::File::open(project.path("tool/lib/7.py")).unwrap();
    let modified = file.metadata().unwrap().modified().unwrap();
    project.write("tool/lib/7.py", "a = 2");
    file.set_modified(modified).unwrap();
    assert_has!(run().exits(2).stderr, "tool has changed");
    project.write("tool/lib/7.py", "a = 1");
    run().exits(0);
}

#[test]
fn a_run_that_cannot_start_moves_no_result() {
    let project = Project::local(&[solving("t")]);
    let kept = project.run(&[]).exits(0).result("t");
    let unusable =
        ["--set", "sandbox.provider=local", "--set", "sandbox.network={allow: [a.test]}"];
    project.run(&[&unusable[..], &["--rerun-changed"]].concat()).exits(2);
    assert_eq!(project.run(&[]).exits(0).result("t"), kept);
}

#[test]
#[ignore = "needs Docker"]
fn a_changed_image_is_refused_even_after_a_kill() {
    let image = format!("unirun-test:moving-{}", marker());
    let own = with(solving("own"), json!({"sandbox": {"image": image}}));
    let project = Project::new(
        Provider::Docker,
        json!({}),
        &[own, solving("other"), task("last", json!([]))],
    );
    docker(&["tag", IMAGE, &image]);
    let model = Model::new(
        |request| if request.prompt() == "[]" { Reply::never() } else { request.obey() },
    );
    let mut runner = project.run_command(Some(&model), &[]).spawn().unwrap();
    eventually("two are scored", || {
        std::fs::read_to_string(project.path("out/results.jsonl"))
            .is_ok_and(|it| it.matches('\n').count() == 2)
    });
    runner.kill().and_then(|()| runner.wait()).unwrap();

    docker(&["tag", "unirun-test:volume", &image]);
    let refused = project.run(&[]);
    let (_, ids) = rerun(&project, &[]);
    let again = project.run(&[]);
    docker(&["rmi", &image]);
    assert_has!(refused.exits(2).stderr, format!("the image {image} has changed"));
    assert_eq!(ids, ["own", "last"]);
    again.exits(0);
}

#[test]
#[ignore = "needs Docker"]
fn an_image_change_that_is_found_late_stops_the_run_before_any_new_result() {
    let image = format!("unirun-test:moving-{}", marker());
    let project =
        Project::new(Provider::Docker, json!({"sandbox": {"image": image}}), &[solving("t")]);
    docker(&["tag", IMAGE, &image]);
    let first = project.run(&[]).results();
    docker(&["tag", "unirun-test:volume", &image]);
    // The first lookup of the image fails, as it does for an image that has yet to be pulled.
    let run = |socket: &str, arguments: &[&str]| {
        let (asked, model) = (std::sync::OnceLock::new(), Model::obedient());
        let admit = move |request: &str| !request.contains("moving") || asked.set(()).is_err();
        let mut command = project.run_command(Some(&model), arguments);
        command
            .args(["--samples", "2"])
            .env("DOCKER_HOST", daemon::relay(&project.path(socket), admit));
        project.ran(command.output().unwrap())
    };
    let stopped = run("a.sock", &[]);
    let kept = stopped.results();
    let again = run("b.sock", &["--rerun-changed"]);
    docker(&["rmi", &image]);
    assert_has!(stopped.exits(2).stderr, format!("the image {image} has changed since"));
    assert_eq!(kept, first);
    let again = again.exits(0);
    assert!(again.rewards() == [Some(1.0); 2] && again.results()[0] != first[0]);
}

#[test]
fn a_mount_is_refused_when_its_content_changes_and_not_when_it_is_only_saved() {
    let (project, data) =
        (Project::local(&[solving("t")]), tempfile::tempdir_in("/var/tmp").unwrap());
    let mount = format!("sandbox.mounts={}", json!([{"source": data.path()}]));
    let arguments = ["--set", &mount];
    let write = |text| std::fs::write(data.path().join("table.csv"), text).unwrap();
    write("old");
    project.run(&arguments).exits(0);
    write("old");
    project.run(&arguments).exits(0);
    write("new");
    assert_has!(project.run(&arguments).exits(2).stderr, "(`sandbox.mounts`) has changed");
    assert_eq!(rerun(&project, &arguments).1, ["t"]);
    assert!(rerun(&project, &arguments).1.is_empty());
}
