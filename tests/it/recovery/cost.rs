//! Prices, and `--max-cost`.

use super::{numbered, refusal, solving};
use crate::support::*;

/// Each reply of the scripted model costs 2 at this price, and a solving episode takes two.
const PRICE: &str = "agent.model.price={input: 10000, output: 100000}";

fn reporting(usage: Value) -> Model {
    Model::new(move |request| {
        let body: Value = serde_json::from_str(&request.obey().body).unwrap();
        Reply::status(200, with(with(body, json!({"usage": null})), json!({"usage": usage})))
    })
}

fn cost_at(price: Value) -> Value {
    let model = reporting(json!({
        "prompt_tokens": 1_000_000, "prompt_tokens_details": {"cached_tokens": 750_000},
        "completion_tokens": 500_000, "completion_tokens_details": {"reasoning_tokens": 250_000},
    }));
    let config = json!({"agent": {"model": {"price": price}}});
    let project = Project::new(Provider::Local, config, &[task("t", json!([]))]);
    project.run_with(&model, &[]).exits(0).result("t")["cost"].clone()
}

#[test]
fn each_kind_of_token_has_its_own_price() {
    assert_eq!(
        cost_at(json!({"input": 4, "cached": 1, "output": 8, "reasoning": 16})),
        json!({"total": 7.75, "input": 1.0, "cached": 0.75, "cache_write": 0.0, "output": 2.0, "reasoning": 4.0, "earlier_attempts": 0.0})
    );
}

#[test]
fn cached_and_reasoning_tokens_default_to_the_input_and_output_prices() {
    assert_eq!(cost_at(json!({"input": 4, "output": 8}))["total"], 8.0);
}

#[test]
fn without_a_price_a_result_has_no_cost() {
    assert_eq!(cost_at(Value::Null), Value::Null);
}

#[test]
fn max_cost_needs_a_price() {
    let refused = Project::local(&[solving("t")]).run(&["--max-cost", "10"]).exits(2);
    assert_has!(refused.stderr, "agent.model.price");
}

/// Nine tasks, of which one was run with no price and two more until the cost passed 10.
fn stopped_at_cost() -> (Project, RunOutput) {
    let config = json!({"run": {"concurrency": 1, "spare_sandboxes": 0}});
    let project = Project::new(Provider::Local, config, &numbered(9));
    project.run(&["--limit", "1"]).exits(0);
    let run = project.run(&["--set", PRICE, "--max-cost", "10"]).exits(1);
    (project, run)
}

#[test]
fn a_run_stops_at_its_cost_and_counts_unpriced_results_at_the_current_price() {
    let (_project, run) = stopped_at_cost();
    assert_has!(run.stderr, "the episodes have cost 12.0000, and --max-cost is 10");
    assert_eq!((run.rewards().len(), &run.summary()["pending"]), (3, &json!(6)));
}

#[test]
fn a_stopped_run_resumes_only_under_a_limit_above_its_cost() {
    let (project, _) = stopped_at_cost();
    assert_eq!(project.run(&["--set", PRICE, "--max-cost", "12"]).exits(1).rewards().len(), 3);
    assert_eq!(project.run(&["--set", PRICE, "--max-cost", "13"]).exits(1).rewards().len(), 4);
}

#[test]
fn a_stopped_run_resumes_at_another_price_or_with_none() {
    let (project, _) = stopped_at_cost();
    let higher = "agent.model.price={input: 20000, output: 200000}";
    let run = project.run(&["--set", higher, "--max-cost", "60", "--retries", "5"]).exits(0);
    assert_eq!((run.rewards().len(), &run.result("8")["cost"]["total"]), (9, &json!(8.0)));
    project.run(&[]).exits(0);
}

#[test]
fn earlier_attempts_count_towards_the_cost() {
    let project = Project::local(&[solving("t")]);
    let failing =
        Model::new(|request| if request.turn() == 1 { refusal() } else { request.obey() });
    project.run_with(&failing, &["--set", PRICE, "--retries", "9", "--max-cost", "3"]).exits(3);
    // Each attempt has two turns and a control.
    assert_eq!(failing.requests().len(), 2 * 3);
    let cost = &project.run(&["--set", PRICE]).exits(0).result("t")["cost"];
    assert_eq!(json!([cost["total"], cost["earlier_attempts"]]), json!([8.0, 4.0]));
}

#[test]
fn unknown_usage_does_not_count_as_free() {
    let project = Project::local(&numbered(40));
    let ran =
        project.run_with(&reporting(Value::Null), &["--set", PRICE, "--max-cost", "99"]).exits(1);
    assert_has!(ran.stderr, "gives no token counts");
    assert!(ran.results().len() <= 10 && ran.result("0").get("cost").is_none());
}

#[test]
fn a_bad_amount_is_refused() {
    let project = Project::local(&[solving("t")]);
    for (arguments, named) in [
        (["--max-cost", "$5"], "expected a number from 0 up"),
        (["--set", "agent.model.price={input: -1, output: 1}"], "agent.model.price.input"),
        (["--set", "agent.model.price={input: 1}"], "`output` is missing"),
        (["--set", "agent.model.price={input: 1, output: 1, cache: 1}"], "did you mean `cached`"),
    ] {
        assert_has!(project.run(&arguments).exits(2).stderr, named);
    }
}
