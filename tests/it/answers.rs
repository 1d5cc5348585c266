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

#[test]
fn answers_are_scored_with_no_sandbox_and_no_tools() {
    let rows = [
        json!({"prompt": "Paris", "answer": ["Lutetia", "Paris"]}),
        json!({"prompt": "Rome", "answer": "Paris"}),
        json!({"prompt": "about 3.14", "answer": 3.1, "scorer": "numeric", "tolerance": 0.1}),
        json!({"prompt": "Answer: a. No, answer: B", "answer": "b", "pattern": "answer: (\\w)", "ignore_case": true}),
        json!({"prompt": "red apple", "answer": "green apple", "scorer": "f1"}),
    ];
    let (project, model) = (project(json!({}), &rows), parrot());
    let ran = project.run_with(&model, &[]).exits(0);
    assert_eq!(ran.rewards(), [Some(1.0), Some(0.0), Some(1.0), Some(1.0), Some(0.5)]);
    assert!(model.requests().iter().all(|request| request.body.get("tools").is_none()));
    assert!(!ran.stderr.contains("sandbox provider") && !project.path("attempts").exists());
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

#[test]
fn the_operators_function_scores_in_one_lasting_worker() {
    let scorer = "import os, time\nprint('loading')\n\
        def score(solution_str, ground_truth, extra_info):\n    print('noise')\n\
        \x20   if solution_str == 'hang': time.sleep(600)\n    if solution_str == 'nan': return float('nan')\n\
        \x20   return {'score': len(ground_truth) / len(solution_str.strip('!')) * extra_info['weight'], 'pid': os.getpid()}";
    let row = |prompt, answer| json!({"prompt": prompt, "answer": answer, "weight": 1});
    let rows = [
        row("four", json!("ab")),
        row("ab", json!("ab")),
        row("!", json!("ab")),
        row("nan", json!({})),
        row("hang", json!("ab")),
    ];
    let project = project(json!({"scorer": "mine.py:score", "verify_timeout": 3}), &rows);
    project.write("mine.py", scorer);
    let ran = project.run_with(&parrot(), &["--concurrency", "1"]).exits(3);
    assert_eq!(ran.rewards(), [Some(0.5), Some(1.0), Some(0.0), None, Some(0.0)]);
    assert_eq!(ran.result("0")["info"]["pid"].as_u64().unwrap(), ran.result("1")["info"]["pid"]);
    assert_has!(ran.result("2")["info"], "grader_crashed", "ZeroDivisionError");
    assert_eq!(ran.result("4")["info"]["verify_timed_out"], true);

    project.write("mine.py", "def score(response): return 1");
    assert_has!(project.run(&[]).exits(2).stderr, "python_scorer.digest");
    project.write_rows(&[json!({"prompt": "x", "answer": "x", "scorer": "mine.py:score"})]);
    assert_has!(project.run(&[]).exits(2).stderr, "a row can't name a program");
}

#[test]
fn hotpotqa_rows_are_read_from_the_end_of_the_reply() {
    let row = |reply: String| {
        let metadata =
            json!({"chunks": ["A passage."], "reward_model": {"ground_truth": ["The Wend"]}});
        json!({"prompt": [{"role": "user", "content": reply}], "extra_info": {"tools_kwargs": {"task": {"name": "hotpotqa", "metadata": metadata}}}})
    };
    let right = "\\boxed{\\text{the wend}}";
    let rows = [
        row(right.into()),
        row("\\boxed{Tarn}".into()),
        row(format!("{right}{}", "é".repeat(300))),
    ];
    let (project, model) = (project(json!({"name": "hotpotqa"}), &rows), parrot());
    assert_eq!(project.run_with(&model, &[]).exits(0).rewards(), [Some(1.0), Some(0.0), Some(0.0)]);
    assert!(model.requests()[0].prompt().starts_with("A passage.\n"));
}

const THOUGHTFUL: &str = r"<think>Maybe \boxed{7}.</think>\boxed{42}";

#[test]
fn no_scorer_sees_the_thinking() {
    let row =
        |scorer, answer, prompt| json!({"prompt": prompt, "scorer": scorer, "answer": answer});
    let rows = [
        row("exact", r"\boxed{42}", THOUGHTFUL),
        row("regex", "7", THOUGHTFUL),
        row("numeric", "7", "<think>Maybe 7"),
        json!({"prompt": THOUGHTFUL, "answer": "Maybe", "pattern": r"<think>(\w+)"}),
    ];
    let rewards = project(json!({}), &rows).run_with(&parrot(), &[]).exits(0).rewards();
    assert_eq!(rewards, [1.0, 0.0, 0.0, 1.0].map(Some));

    let rows = [json!({"prompt": r"<think>\boxed{Oslo}", "ground_truth": "Oslo"})];
    let hotpot = project(json!({"name": "hotpotqa"}), &rows);
    assert_eq!(hotpot.run_with(&parrot(), &[]).exits(0).rewards(), [Some(0.0)]);
}

#[test]
fn a_python_scorer_gets_the_thinking_only_as_raw_response() {
    let project = project(json!({"scorer": "mine.py"}), &[json!({"prompt": THOUGHTFUL})]);
    project.write(
        "mine.py",
        "def score(response, raw_response): return {'reward': 1, 'seen': [response, raw_response]}",
    );
    let ran = project.run_with(&parrot(), &[]).exits(0);
    assert_eq!(ran.result("0")["info"]["seen"], json!([r"\boxed{42}", THOUGHTFUL]));
}

#[test]
fn junk_scores_zero_under_a_scorer_that_needs_a_usual_answer_format() {
    for (extract, right) in
        [("split('####')[1]", "#### 42"), ("split('<answer>')[1][:2]", "<answer>42")]
    {
        let rows = [right, "junk"].map(|prompt| json!({"prompt": prompt, "answer": "42"}));
        let project = project(json!({"scorer": "mine.py"}), &rows);
        project.write(
            "mine.py",
            format!("def score(response, answer): return int(response.{extract}) == int(answer)"),
        );
        assert_eq!(project.run_with(&parrot(), &[]).exits(0).rewards(), [Some(1.0), Some(0.0)]);
    }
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
    project.run_with(&parrot(), &[]).rewards()[0]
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
    let row = |reply| format!(r#"{{"prompt": "{reply}", "answer": [15511210043330985984000001]}}"#);
    let replies = ["15511210043330985984000001", "15511210043330986000000000"];
    project.write("rows.jsonl", replies.map(row).join("\n"));
    assert_eq!(project.run_with(&parrot(), &[]).exits(0).rewards(), [Some(1.0), Some(0.0)]);
}

#[test]
fn a_float_that_may_have_lost_digits_is_refused() {
    let project = project(json!({}), &[json!({"prompt": "x", "answer": 1.5511210043330986e25})]);
    assert_has!(project.run(&[]).exits(2).stderr, "`answer`", "in quotes");
}

fn public_rows(name: &str) -> Vec<Value> {
    let rows = unirun::dataset::open(shared(&format!("data/{name}.jsonl.gz")).as_ref()).unwrap();
    rows.map(|row| row.unwrap().body.parse().unwrap()).collect()
}

/// How many wrong replies are paid, and how many right ones are not.
fn disagreements(scorer: &str, public: &[Value], answer: impl Fn(&str) -> &str) -> (usize, usize) {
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
fn real_replies_agree_with_math_verify() {
    let gsm8k = public_rows("gsm8k");
    assert_eq!(disagreements("numeric", &gsm8k, |it| it.rsplit("#### ").next().unwrap()), (0, 0));
    // Eight replies each to two problems: math_verify refuses a right `4:30 \text{ p.m.}`, and
    // accepts `100` for `100\text{ square units}`.
    assert_eq!(disagreements("boxed", &public_rows("math-replies"), |it| it), (8, 8));
}

#[test]
fn an_answer_written_as_a_float_matches_its_other_spellings() {
    let rows = ["2.50", "2.5", "2.51"].map(|prompt| json!({"prompt": prompt, "answer": 2.5}));
    let rewards = project(json!({}), &rows).run_with(&parrot(), &[]).exits(0).rewards();
    assert_eq!(rewards, [1.0, 1.0, 0.0].map(Some));
}
