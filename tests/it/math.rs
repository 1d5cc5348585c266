//! `scorer: math`. `.ci/setup/70-scorers` installs math-verify.

use crate::support::*;
use std::os::unix::fs::PermissionsExt;

fn project(rows: &[Value]) -> Project {
    Project::new(Provider::Local, json!({"name": "answer", "scorer": "math"}), rows)
}

/// Runs unirun with math-verify installed.
fn unirun(project: &Project, arguments: &[&str]) -> RunOutput {
    let path = format!("{}/scorers/bin:/usr/bin:/bin", std::env::var("UNIRUN_TOOLS").unwrap());
    project.ran(project.command(arguments).env("PATH", path).output().unwrap())
}

/// Runs a model that repeats its prompt.
fn run(project: &Project, arguments: &[&str]) -> RunOutput {
    let model = Model::new(|request| Reply::text(request.prompt()));
    let run = ["run", "--config=config.yaml", "--out=out", "--model=m", "--base-url", &model.url];
    unirun(project, &[&run, arguments].concat())
}

/// The reward of each pair of an answer and a reply.
fn rewards(pairs: impl IntoIterator<Item = (Value, Value)>) -> Vec<f64> {
    let rows: Vec<_> = pairs
        .into_iter()
        .map(|(answer, reply)| json!({"answer": answer, "prompt": reply}))
        .collect();
    let mut results = run(&project(&rows), &[]).exits(0).results();
    results.sort_by_key(|result| result["prompt_index"].as_u64());
    results.iter().map(|result| result["reward"].as_f64().unwrap()).collect()
}

#[track_caller]
fn assert_rewards(cases: &[(&str, &str, f64)]) {
    let got = rewards(cases.iter().map(|(answer, reply, _)| (json!(answer), json!(reply))));
    let wrong: Vec<_> = cases.iter().zip(got).filter(|(case, got)| case.2 != *got).collect();
    assert!(wrong.is_empty(), "{wrong:#?}");
}

#[test]
#[ignore = "needs math-verify and the public data"]
fn real_replies_get_math_verifys_verdict() {
    let records = [public_records("math-replies"), public_records("gsm8k")].concat();
    let got = rewards(records.iter().map(|it| (it["answer"].clone(), it["reply"].clone())));
    assert_eq!(got.len(), 800 + 1319);
    let differing = records.iter().zip(got).filter(|(it, got)| it["math_verify"] != *got);
    assert_eq!(differing.collect::<Vec<_>>(), []);
}

#[test]
#[ignore = "needs math-verify"]
fn equivalent_forms_are_accepted_and_the_packages_wrong_acceptances_are_not() {
    assert_rewards(&[
        (r"2\sqrt2", r"So it is $\boxed{\sqrt8}$.", 1.0),
        (r"\frac13", "The answer is 0.333333", 1.0),
        (r"\frac13", "The answer is 0.333", 0.0),
        ("6", "The answer is (2+1)*2^1", 1.0),
        ("(1,2)", r"\boxed{(2,1)}", 0.0),
        ("2", r"\boxed{\sum_{n=0}^{\infty} \frac{1}{2^n}}", 1.0),
        ("(x+1)^2", r"\boxed{\frac{x^3+3x^2+3x+1}{x+1}}", 1.0),
        ("5", r"<think>\boxed{5}</think>I don't know.", 0.0),
        ("52_8", r"\boxed{52_{8}}", 1.0),
        ("52_8", r"\boxed{52}", 0.0),
        ("52_8", r"\boxed{52_9}", 0.0),
        ("0.0000001", r"\boxed{10^{-7}}", 1.0),
        ("0.0000001", r"\boxed{0.0000002}", 0.0),
        ("0", r"\boxed{0.0000002}", 0.0),
    ]);
}

#[test]
#[ignore = "needs math-verify"]
fn what_the_runner_decides_itself_is_the_packages_verdict() {
    let starts = ["", "So 7 = ", "The final answer is ", "Final Answer: $7$ or ", "a [ $3$ "];
    let forms = [r"\boxed{X}", r"$\boxed{X}$", r"\(\boxed{X}\)", "\\[\n\\boxed{ X }\n\\]"];
    let ends = ["", ".", r" \%", " and $7$", " ] {} 7"];
    let values = [("4", "4"), ("7", "4"), (r"\frac{1}{2", r"\frac{1}{2"), ("[1,2)", "[1,2)")];
    let mut pairs = Vec::new();
    for (start, form) in starts.iter().flat_map(|start| forms.map(|form| (start, form))) {
        for (end, (answer, given)) in ends.iter().flat_map(|end| values.map(|it| (end, it))) {
            pairs.push((answer, json!(format!("{start}{}{end}", form.replace('X', given)))));
        }
    }
    let alone = rewards(pairs.iter().map(|(answer, reply)| (json!(answer), reply.clone())));
    // A list of answers always goes to the package.
    let listed = rewards(pairs.iter().map(|(it, reply)| (json!([it, it]), reply.clone())));
    assert!(alone.contains(&0.0) && alone.contains(&1.0));
    assert_eq!(alone, listed);
}

#[test]
#[ignore = "needs math-verify"]
fn a_reply_is_never_run_as_python() {
    let scratch = tempfile::tempdir().unwrap();
    let marker = scratch.path().join("ran");
    let code = format!("open(bytes.fromhex('{}'),'w')", hex(marker.to_str().unwrap()));
    let replies = [
        format!("The answer is {code}"),
        format!(r"\boxed{{{code}}}"),
        format!(r"\boxed{{\sum_{{n=1}}^{{\infty}} \frac{{\text{{{code}}}^n}}{{n!}} + 1}}"),
    ];
    assert_eq!(rewards(replies.map(|reply| (json!(r"\sqrt{2}"), json!(reply)))), [0.0; 3]);
    assert!(!marker.exists());
}

fn hex(text: &str) -> String {
    text.bytes().map(|byte| format!("{byte:02x}")).collect()
}

#[test]
#[ignore = "needs math-verify"]
fn a_reply_that_takes_too_long_scores_zero() {
    let project = project(&[json!({"id": "t", "answer": "5", "prompt": r"\boxed{9^{9^{9^9}}}"})]);
    assert_eq!(run(&project, &["--set=verify_timeout=2"]).exits(0).reward("t"), Some(0.0));
}

#[test]
#[ignore = "needs math-verify"]
fn the_bundled_config_runs_each_shape_of_row() {
    let project = Project::empty();
    let rows = bundled("datasets/math.jsonl");
    unirun(&project, &["prepare", "math", &rows, "--out", "prepared.jsonl"]).exits(0);
    for config in [&bundled("configs/math.yaml"), "prepared.yaml"] {
        for (agent, reward) in [("oracle", 1.0), ("noop", 0.0)] {
            let _ = std::fs::remove_dir_all(project.path("out"));
            let ran = unirun(&project, &["run", "--config", config, "--out=out", "--agent", agent]);
            let ran = ran.exits(0);
            assert_eq!(ran.rewards(), [Some(reward); 3]);
            assert_eq!(ran.result("root")["info"]["math_verify"], "0.9.0");
        }
    }
    unirun(&project, &["verify-grader", "--config", "prepared.yaml", "--all"]).exits(0);
}

#[test]
fn a_missing_package_stops_the_run_before_any_model_call() {
    let project = project(&[json!({"answer": "5", "prompt": "p"})]);
    project.write("bin/python3", "#!/bin/sh\nexit 1");
    std::fs::set_permissions(project.path("bin/python3"), PermissionsExt::from_mode(0o755))
        .unwrap();
    let model = Model::obedient();
    let mut command = project.run_command(Some(&model), &[]);
    let ran = project.ran(command.env("PATH", project.path("bin")).output().unwrap()).exits(2);
    assert_has!(ran.stderr, "config.yaml", "`scorer`", "pip install 'math-verify");
    assert!(model.requests().is_empty());
}
