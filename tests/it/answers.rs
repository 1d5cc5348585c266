//! The `answer` and `hotpotqa` families.

use crate::support::*;

/// A model that replies with the prompt's last line.
fn parrot() -> Model {
    Model::new(|request| {
        Reply::text(
            request
                .prompt()
                .lines()
                .rfind(|line| !line.starts_with("End your") && !line.is_empty())
                .unwrap(),
        )
    })
}

fn project(config: Value, rows: &[Value]) -> Project {
    Project::new(Provider::Local, with(json!({"name": "answer"}), config), rows)
}

/// Runs one row against `parrot`, and returns its reward.
fn reward(config: Value, row: Value) -> Value {
    let project = project(config, &[with(row, json!({"id": "t"}))]);
    project.run_with(&parrot(), &[]).exits(0).result("t")["reward"].take()
}

#[test]
fn any_listed_answer_is_accepted() {
    assert_eq!(reward(json!({}), json!({"prompt": "Paris", "answer": ["Lutetia", "Paris"]})), 1.0);
}

#[test]
fn a_wrong_answer_scores_zero() {
    assert_eq!(reward(json!({}), json!({"prompt": "Rome", "answer": "Paris"})), 0.0);
}

#[test]
fn a_number_within_the_tolerance_is_accepted() {
    let row = json!({"prompt": "about 3.14", "answer": 3.1, "scorer": "numeric", "tolerance": 0.1});
    assert_eq!(reward(json!({}), row), 1.0);
}

#[test]
fn a_pattern_extracts_its_last_match() {
    let row = json!({"prompt": "Answer: a. No, answer: B", "answer": "b", "pattern": "answer: (\\w)", "ignore_case": true});
    assert_eq!(reward(json!({}), row), 1.0);
}

#[test]
fn f1_gives_partial_credit() {
    assert_eq!(
        reward(json!({}), json!({"prompt": "red apple", "answer": "green apple", "scorer": "f1"})),
        0.5
    );
}

#[test]
fn an_answer_task_uses_no_sandbox_and_no_tools() {
    let project = project(json!({}), &[json!({"prompt": "Paris", "answer": "Paris"})]);
    let model = parrot();
    let ran = project.run_with(&model, &[]).exits(0);
    assert_eq!(model.requests().len(), 1);
    assert!(model.requests()[0].body.get("tools").is_none());
    assert!(!ran.stderr.contains("sandbox provider"), "{}", ran.stderr);
    assert!(!project.path("attempts").exists());
}

#[test]
fn an_agent_with_tools_gets_a_sandbox() {
    let steps = json!(["echo $((6 * 7))", ["finish", {"answer": "42"}]]);
    let project = project(
        json!({"agent": {"tools": ["shell", "finish"]}}),
        &[json!({"prompt": steps.to_string(), "answer": 42.0})],
    );
    let ran = project.run(&[]).exits(0);
    assert_eq!(
        (ran.rewards(), ran.observations("0")),
        (vec![Some(1.0)], vec![project::printed("42")])
    );
}

const PYTHON_SCORER: &str = r#"import os, time
print('loading')
def score(solution_str, ground_truth, extra_info):
    print('noise')
    if solution_str == 'hang': time.sleep(600)
    if solution_str == 'nan': return float('nan')
    score = len(ground_truth) / len(solution_str.strip('!')) * extra_info['weight']
    return {'score': score, 'pid': os.getpid()}
"#;

/// A project that uses `PYTHON_SCORER`, with a task for each reply. The reply is the task's id too.
fn python_project(replies: &[&str], answer: Value) -> Project {
    let row = |reply| json!({"id": reply, "prompt": reply, "answer": answer, "weight": 1});
    let rows: Vec<_> = replies.iter().map(row).collect();
    let project = project(json!({"scorer": "mine.py:score", "verify_timeout": 3}), &rows);
    project.write("mine.py", PYTHON_SCORER);
    project
}

#[test]
fn a_python_scorer_grades_every_reply_in_one_process() {
    let project = python_project(&["four", "ab"], json!("ab"));
    let ran = project.run_with(&parrot(), &["--concurrency", "1"]).exits(0);
    assert_eq!(ran.result("four")["reward"], 0.5);
    assert_eq!(ran.result("ab")["reward"], 1.0);
    assert_eq!(
        ran.result("four")["info"]["pid"].as_u64().unwrap(),
        ran.result("ab")["info"]["pid"]
    );
}

#[test]
fn a_reply_that_makes_the_python_scorer_raise_scores_zero() {
    let result = python_project(&["!"], json!("ab")).run_with(&parrot(), &[]).exits(0).result("!");
    assert_eq!(result["reward"], 0.0);
    assert_has!(result["info"], "grader_crashed", "ZeroDivisionError");
}

#[test]
fn a_reply_that_makes_the_python_scorer_hang_scores_zero() {
    let result =
        python_project(&["hang"], json!("ab")).run_with(&parrot(), &[]).exits(0).result("hang");
    assert_eq!(result["reward"], 0.0);
    assert_eq!(result["info"]["verify_timed_out"], true);
}

#[test]
fn nan_from_a_python_scorer_that_also_fails_its_control_is_an_error() {
    let result =
        python_project(&["nan"], json!({})).run_with(&parrot(), &[]).exits(3).result("nan");
    assert_eq!(result.get("reward"), None);
}

#[test]
fn a_run_is_not_resumed_with_a_changed_python_scorer() {
    let project = python_project(&["ab"], json!("ab"));
    project.run_with(&parrot(), &[]).exits(0);
    project.write("mine.py", "def score(response): return 1");
    assert_has!(project.run(&[]).exits(2).stderr, "python_scorer.digest");
}

#[test]
fn a_row_cannot_name_a_python_scorer() {
    let project = python_project(&[], json!("x"));
    project.write_rows(&[json!({"prompt": "x", "answer": "x", "scorer": "mine.py:score"})]);
    assert_has!(project.run(&[]).exits(2).stderr, "a row can't name a program");
}

/// A row in Uni-Agent's format, to which `parrot` gives this reply.
fn hotpotqa_row(reply: &str) -> Value {
    let metadata =
        json!({"chunks": ["A passage."], "reward_model": {"ground_truth": ["The Wend"]}});
    let task = json!({"name": "hotpotqa", "metadata": metadata});
    json!({"prompt": [{"role": "user", "content": reply}], "extra_info": {"tools_kwargs": {"task": task}}})
}

fn hotpotqa_reward(reply: &str) -> Value {
    let project = project(json!({"name": "hotpotqa"}), &[hotpotqa_row(reply)]);
    project.run_with(&parrot(), &[]).exits(0).result("0")["reward"].take()
}

#[test]
fn hotpotqa_accepts_the_boxed_ground_truth() {
    assert_eq!(hotpotqa_reward(r"\boxed{\text{the wend}}"), 1.0);
}

#[test]
fn hotpotqa_gives_zero_for_another_answer() {
    assert_eq!(hotpotqa_reward(r"\boxed{Tarn}"), 0.0);
}

#[test]
fn hotpotqa_reads_only_the_end_of_the_reply() {
    assert_eq!(hotpotqa_reward(&(r"\boxed{\text{the wend}}".to_string() + &"é".repeat(300))), 0.0);
}

#[test]
fn hotpotqa_puts_the_passages_in_the_prompt() {
    let model = parrot();
    project(json!({"name": "hotpotqa"}), &[hotpotqa_row("Who?")]).run_with(&model, &[]).exits(0);
    assert!(model.requests()[0].prompt().starts_with("A passage.\n"));
}

const WITH_THINKING: &str = r"<think>Maybe \boxed{7}.</think>\boxed{42}";

#[test]
fn thinking_is_removed_before_an_exact_comparison() {
    assert_eq!(reward(json!({}), json!({"prompt": WITH_THINKING, "answer": r"\boxed{42}"})), 1.0);
}

#[test]
fn a_regex_does_not_match_inside_thinking() {
    assert_eq!(
        reward(json!({"scorer": "regex"}), json!({"prompt": WITH_THINKING, "answer": "7"})),
        0.0
    );
}

#[test]
fn a_number_in_unfinished_thinking_does_not_count() {
    assert_eq!(
        reward(json!({"scorer": "numeric"}), json!({"prompt": "<think>Maybe 7", "answer": "7"})),
        0.0
    );
}

#[test]
fn a_pattern_that_names_the_thinking_tag_sees_the_thinking() {
    let row = json!({"prompt": WITH_THINKING, "answer": "Maybe", "pattern": r"<think>(\w+)"});
    assert_eq!(reward(json!({}), row), 1.0);
}

#[test]
fn hotpotqa_ignores_a_box_inside_thinking() {
    let row = json!({"prompt": r"<think>\boxed{Oslo}", "ground_truth": "Oslo"});
    assert_eq!(reward(json!({"name": "hotpotqa"}), row), 0.0);
}

#[test]
fn a_python_scorer_gets_the_thinking_only_as_raw_response() {
    let project = project(json!({"scorer": "mine.py"}), &[json!({"prompt": WITH_THINKING})]);
    project.write(
        "mine.py",
        "def score(response, raw_response): return {'reward': 1, 'seen': [response, raw_response]}",
    );
    let ran = project.run_with(&parrot(), &[]).exits(0);
    assert_eq!(ran.result("0")["info"]["seen"], json!([r"\boxed{42}", WITH_THINKING]));
}

#[test]
fn a_scorer_that_needs_the_gsm8k_format_gives_zero_for_junk() {
    let body = "return int(response.split('####')[1]) == int(answer)";
    assert_eq!(scored_by(body, "#### 42"), Some(1.0));
    assert_eq!(scored_by(body, "junk"), Some(0.0));
}

#[test]
fn a_scorer_that_needs_an_answer_tag_gives_zero_for_junk() {
    let body = "return int(response.split('<answer>')[1][:2]) == int(answer)";
    assert_eq!(scored_by(body, "<answer>42"), Some(1.0));
    assert_eq!(scored_by(body, "junk"), Some(0.0));
}

#[test]
fn a_scorer_that_fails_on_every_reply_gives_errors() {
    let rows = [json!({"prompt": "42", "answer": "42"}), json!({"prompt": "42"})];
    let project = project(json!({"scorer": "mine.py"}), &rows);
    project.write("mine.py", "def score(response): return undefined_name");
    let ran = project.run_with(&parrot(), &[]).exits(3);
    assert_eq!(ran.summary()["errors_by_kind"], json!({"grader": 2}));
}

/// The reward for `reply` to a question whose answer is 42, under a scorer with this body.
fn scored_by(body: &str, reply: &str) -> Option<f64> {
    let row = json!({"prompt": reply, "answer": "42"});
    let project = project(json!({"name": "answer", "scorer": "scorer.py:score"}), &[row]);
    project.write("scorer.py", format!("def score(response, answer):\n    {body}"));
    let ran = project.run_with(&parrot(), &[]);
    let reward = ran.result("0")["reward"].as_f64();
    ran.exits(if reward.is_some() { 0 } else { 3 });
    reward
}

#[test]
fn a_scorer_that_raises_only_on_a_right_answer_gives_an_error() {
    assert_eq!(scored_by("return undefined if '#### 42' in response else 0", "#### 42"), None);
}

#[test]
fn junk_scores_zero_under_a_scorer_that_needs_an_unusual_format() {
    let body = "return float(response.split('=>')[1] == answer) if response else 0";
    assert_eq!(scored_by(body, "junk"), Some(0.0));
}

#[test]
fn an_integer_past_64_bits_keeps_its_digits() {
    let project = project(json!({}), &[]);
    let row = |(id, reply)| {
        format!(r#"{{"id": "{id}", "prompt": "{reply}", "answer": [15511210043330985984000001]}}"#)
    };
    let replies =
        [("exact", "15511210043330985984000001"), ("rounded", "15511210043330986000000000")];
    project.write("rows.jsonl", replies.map(row).join("\n"));
    let ran = project.run_with(&parrot(), &[]).exits(0);
    assert_eq!(ran.result("exact")["reward"], 1.0);
    assert_eq!(ran.result("rounded")["reward"], 0.0);
}

#[test]
fn a_float_that_may_have_lost_digits_is_rejected() {
    let project = project(json!({}), &[json!({"prompt": "x", "answer": 1.5511210043330986e25})]);
    assert_has!(project.run(&[]).exits(2).stderr, "`answer`", "in quotes");
}

/// Counts the wrong replies that are rewarded, and the correct ones that are not.
fn disagreements(scorer: &str, public: &[Value], answer: impl Fn(&str) -> &str) -> (usize, usize) {
    assert!(!public.is_empty());
    let row = |row: &Value| json!({"prompt": row["reply"], "answer": answer(row["answer"].as_str().unwrap())});
    let rows: Vec<_> = public.iter().map(row).collect();
    let model = Model::new(|request| Reply::text(request.prompt()));
    let rewards =
        project(json!({"scorer": scorer}), &rows).run_with(&model, &[]).exits(0).rewards();
    let count = |reward: f64, verdict: u8| {
        let pairs = rewards.iter().zip(public);
        pairs.filter(|(got, row)| **got == Some(reward) && row["math_verify"] == verdict).count()
    };
    (count(1.0, 0), count(0.0, 1))
}

#[test]
#[ignore = "needs the public rows"]
fn numeric_agrees_with_math_verify_on_gsm8k() {
    let gsm8k = public_records("gsm8k");
    assert_eq!(disagreements("numeric", &gsm8k, |it| it.rsplit("#### ").next().unwrap()), (0, 0));
}

#[test]
#[ignore = "needs the public rows"]
fn boxed_agrees_with_math_verify_on_math() {
    // Eight replies each to two problems: math_verify rejects a correct `4:30 \text{ p.m.}`, and
    // accepts `100` for `100\text{ square units}`.
    assert_eq!(disagreements("boxed", &public_records("math-replies"), |it| it), (8, 8));
}

#[test]
fn an_answer_written_as_a_float_matches_its_other_spellings() {
    let rows =
        ["2.50", "2.5", "2.51"].map(|reply| json!({"id": reply, "prompt": reply, "answer": 2.5}));
    let project = project(json!({}), &rows);
    let ran = project.run_with(&parrot(), &[]).exits(0);
    for (id, reward) in [("2.50", 1.0), ("2.5", 1.0), ("2.51", 0.0)] {
        assert_eq!(ran.result(id)["reward"], reward, "{id}");
    }
}
