//! A passed and a failed session and item of each kind of family.

use super::*;
use crate::swe::toy;

on_providers!([docker, native_image] { swe_tasks, harbor_tasks });

fn answer_service(config: Value) -> (Service, Project) {
    let row = json!({"id": "sum", "prompt": "2 + 2", "answer": "4"});
    let project = Project::new(Provider::Local, with(json!({"name": "answer"}), config), &[row]);
    (Service::start(&project, &[]), project)
}

#[test]
fn answer_tasks() {
    let (service, _project) = answer_service(json!({}));
    for (answer, reward) in [("4", 1.0), ("5", 0.0)] {
        let session = Session::open(&service, "sum");
        assert_eq!(session.opened["tools"], json!([]));
        session.post("exec", json!({"command": "true"})).fails(409, "no_sandbox");
        assert_eq!(session.post("grade", json!({"answer": answer})).json()["reward"], reward);
        assert_eq!(grade_item(&service, json!({"row": "sum", "answer": answer}))["reward"], reward);
    }
    let with_files = json!({"items": [{"row": "sum", "files": {"a": "4"}}]});
    assert_has!(post(&service, "grade", with_files).has_status(400), "send an `answer`");
}

#[test]
fn the_answer_of_the_finish_tool_wins_over_a_later_reply() {
    let (service, _project) = answer_service(json!({"agent": {"tools": ["shell", "finish"]}}));
    let session = Session::open(&service, "sum");
    assert_has!(session.shell("echo $((2 + 2))")["observation"], "4");
    assert_eq!(session.call("finish", json!({"answer": "4"}))["done"], true);
    assert_eq!(session.post("grade", json!({"answer": "Done."})).json()["reward"], 1.0);
}

#[test]
fn a_reply_after_the_last_turn_is_not_graded() {
    let (service, _project) = answer_service(json!({"max_turns": 1}));
    let session = Session::open(&service, "sum");
    assert_eq!(session.call("calculator", json!({}))["done"], true);
    assert_eq!(session.post("grade", json!({"answer": "4"})).json()["reward"], 0.0);
}

fn swe_tasks(provider: Provider) {
    let project = toy::project(provider, json!({}), &[toy::row("t", &[])]);
    let service = Service::start(&project, &[]);
    for (command, patch, reward) in [(toy::FIX, toy::GOLD, 1.0), ("true", "--- a/x", 0.0)] {
        let session = Session::open(&service, "t");
        assert!(!session.opened.to_string().contains("tests/more"));
        session.shell(command);
        session.get("tests/more").fails(404, "no_file");
        assert_eq!(session.grade()["reward"], reward);
        assert_eq!(grade_item(&service, json!({"row": "t", "patch": patch}))["reward"], reward);
    }
}

fn harbor_tasks(provider: Provider) {
    let project = Project::new(provider, json!({"name": "harbor"}), &[]);
    let test = "grep -q 'echo 4[12]' /logs/agent/trajectory.json && echo seen
        if [ \"$(cat answer)\" = 42 ]; then echo 1; else echo 0; fi > /logs/verifier/reward.txt";
    project.write("tasks/t/task.toml", "[environment]\nworkdir = '/app'");
    project.write("tasks/t/instruction.md", "Write 42.");
    project.write("tasks/t/tests/test.sh", test);
    project.write("tasks/t/solution/solve.sh", SOLVE);
    let service = Service::start(&project, &["--dataset", "tasks", "--no-network"]);
    for (answer, reward) in [("42", 1.0), ("41", 0.0)] {
        let session = Session::open(&service, "t");
        session.shell(&format!("echo {answer} > answer"));
        session.get("%2Ftests/test.sh").fails(404, "no_file");
        session.get("%2Fsolution/solve.sh").fails(404, "no_file");
        let result = session.grade();
        assert_eq!(result["reward"], reward);
        let printed = format!("{}/artifacts/grader.stdout", result["folder"].as_str().unwrap());
        assert_has!(std::fs::read_to_string(printed).unwrap(), "seen");
        let item = json!({"row": "t", "files": {"answer": answer}});
        assert_eq!(grade_item(&service, item)["reward"], reward);
    }
}
