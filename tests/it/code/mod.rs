//! The `code` family.

mod public;
mod rows;
mod verdicts;

use crate::support::*;

const SUM: &str = "print(sum(map(int, input().split())))";

fn sum_cases() -> Value {
    json!([
        {"input": "1 2\n", "output": "3\n"},
        {"input": "4 5\n", "output": "9\n"},
        {"input": "6 7", "output": "13"},
    ])
}

fn fenced(program: &str) -> String {
    format!("Here it is.\n```python\n{program}\n```\n")
}

fn project(provider: Provider, config: Value, rows: &[Value]) -> Project {
    Project::new(provider, with(json!({"name": "code"}), config), rows)
}

/// Grades pairs of a row and a reply through the service, and returns the results in order.
fn grade(project: &Project, pairs: impl IntoIterator<Item = (Value, String)>) -> Vec<Value> {
    let items: Vec<_> =
        pairs.into_iter().map(|(row, reply)| json!({"row": row, "answer": reply})).collect();
    let service = Service::start(project, &[]);
    let mut results =
        service.request("POST /v1/grade", json!({"items": items}).to_string()).results();
    results.sort_by_key(|result| result["prompt_index"].as_u64());
    results
}

/// Checks the verdict of each program on one row.
#[track_caller]
fn assert_verdicts(provider: Provider, row: Value, cases: &[(&str, &str)]) {
    let project = project(provider, json!({}), &[with(json!({"id": "t", "prompt": "p"}), row)]);
    let results = grade(&project, cases.iter().map(|(program, _)| (json!("t"), fenced(program))));
    for ((program, verdict), result) in cases.iter().zip(results) {
        assert_eq!(result["info"]["verdict"], *verdict, "{program}\n{result}");
        assert_eq!(result["reward"], f64::from(*verdict == "accepted"));
    }
}
