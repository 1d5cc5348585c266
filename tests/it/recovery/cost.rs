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

#[test]
fn a_result_has_its_cost_with_each_sort_of_token_apart() {
    let model = reporting(json!({
        "prompt_tokens": 1_000_000, "prompt_tokens_details": {"cached_tokens": 750_000},
        "completion_tokens": 500_000, "completion_tokens_details": {"reasoning_tokens": 250_000},
    }));
    let cost = |price: Value| {
        let config = json!({"agent": {"model": {"price": price}}});
        let project = Project::new(Provider::Local, config, &[task("t", json!([]))]);
        project.run_with(&model, &[]).exits(0).result("t")["cost"].clone()
    };
    assert_eq!(
        cost(json!({"input": 4, "cached": 1, "output": 8, "reasoning": 16})),
        json!({"total": 7.75, "input": 1.0, "cached": 0.75, "cache_write": 0.0, "output": 2.0, "reasoning": 4.0, "earlier_attempts": 0.0})
    );
    assert_eq!(cost(json!({"input": 4, "output": 8}))["total"], 8.0);
    assert_eq!(cost(Value::Null), Value::Null);
}

#[test]
fn a_run_stops_at_its_cost_and_goes_on_under_another_limit_or_price() {
    let config = json!({"run": {"concurrency": 1, "spare_sandboxes": 0}});
    let project = Project::new(Provider::Local, config, &numbered(9));
    project.run(&["--limit", "1"]).exits(0);
    assert_has!(project.run(&["--max-cost", "10"]).exits(2).stderr, "agent.model.price");

    let ran = project.run(&["--set", PRICE, "--max-cost", "10"]).exits(1);
    assert_has!(ran.stderr, "it has cost 12.0000, and --max-cost is 10");
    assert_eq!((ran.rewards().len(), &ran.summary()["pending"]), (3, &json!(6)));
    assert_eq!(project.run(&["--set", PRICE, "--max-cost", "12"]).exits(1).rewards().len(), 3);
    assert_eq!(project.run(&["--set", PRICE, "--max-cost", "13"]).exits(1).rewards().len(), 4);
    let dearer = "agent.model.price={input: 20000, output: 200000}";
    let ran = project.run(&["--set", dearer, "--max-cost", "56", "--retries", "5"]).exits(0);
    assert_eq!((ran.rewards().len(), &ran.result("8")["cost"]["total"]), (9, &json!(8.0)));
    project.run(&[]).exits(0);
}

#[test]
fn earlier_attempts_count() {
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
fn unknown_usage_is_no_cost_of_zero() {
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
