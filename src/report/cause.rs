//! Explains on one line why an episode did not pass.

use crate::base::outcome::StopReason;
use crate::base::text;
use crate::base::typed::Mapping;
use crate::results::{EpisodeResult, is_pass};
use crate::task::failed_tests;
use serde_json::Value;

const MAX_CAUSE_CHARS: usize = 300;
const MAX_ANSWER_CHARS: usize = 80;
const MAX_TESTS_NAMED: usize = 3;
const FLAGS: [(&str, &str); 4] = [
    ("verify_timed_out", "grading timed out"),
    ("grader_crashed", "broke the grader"),
    ("tampered", "tampered"),
    ("forfeited", "forfeited"),
];
/// The keys under which a grader may list its failed tests.
const TEST_LISTS: [&str; 3] = [failed_tests::NAMES_KEY, "failed", "failures"];
/// The keys under which a grader may give its own explanation.
const EXPLANATIONS: [&str; 4] = ["reason", "message", "error", "feedback"];

/// Empty if the episode passed, or its result gives no reason.
pub fn cause(result: &EpisodeResult) -> String {
    let cause = match &result.error {
        Some(error) => error.to_string(),
        None if result.has_passed() => return String::new(),
        None => causes(result).join("; "),
    };
    text::one_line(&text::excerpt(&cause, MAX_CAUSE_CHARS))
}

fn causes(result: &EpisodeResult) -> Vec<String> {
    let stop_reason = result.stop_reason.filter(|reason| *reason != StopReason::Finished);
    let mut causes = Vec::from_iter(stop_reason.map(|reason| format!("stopped by {reason}")));
    let flags = FLAGS.iter().filter(|(flag, _)| result.is_flagged(flag));
    causes.extend(flags.map(|(_, description)| description.to_string()));
    causes.extend(explanation(&result.info));
    causes.extend(test_outcome(&result.info));
    for step in result.steps.iter().filter(|step| !step.reward.is_some_and(is_pass)) {
        causes.extend(test_outcome(&step.info).map(|why| format!("step {}: {why}", step.name)));
    }
    if let Some(Value::Object(gate)) = result.info.get("gate") {
        causes.push("stopped at the gate".into());
        causes.extend(explanation(gate).into_iter().chain(test_outcome(gate)));
    }
    let judge = result.info.get("judge").and_then(Value::as_object);
    causes.extend(judge.and_then(explanation).map(|reason| format!("the judge: {reason}")));
    causes
}

fn explanation(info: &Mapping) -> Option<String> {
    let mut texts = EXPLANATIONS.iter().filter_map(|key| info.get(*key)?.as_str());
    texts.find(|text| !text.trim().is_empty()).map(String::from)
}

fn test_outcome(info: &Mapping) -> Option<String> {
    let field = |key: &str| info.get(key).unwrap_or(&Value::Null);
    // Without a complete log, a SWE report lists every test as failed.
    if let Some(status) = field("eval_status").as_str().filter(|status| *status != "completed") {
        return Some(status.replace('_', " "));
    }
    if let Some(why) = field("eval_status")["parser_failed"].as_str() {
        return Some(format!("the log's parser failed: {why}"));
    }
    let names = failed_test_names(info);
    if !names.is_empty() {
        let count = field(failed_tests::COUNT_KEY).as_u64().map_or(names.len(), |it| it as usize);
        return Some(list_tests(&names, count));
    }
    if field("resolved") == false {
        return Some("the tests did not pass".into());
    }
    if let Some(verdict) = field("verdict").as_str().filter(|verdict| *verdict != "accepted") {
        let ran_cases = !["compile_error", "no_code"].contains(&verdict);
        let cases = field("cases_passed").as_u64().zip(field("cases").as_u64());
        let place = cases
            .filter(|_| ran_cases)
            .map(|(passed, all)| format!(" on case {} of {all}", passed.saturating_add(1)));
        return Some(verdict.replace('_', " ") + &place.unwrap_or_default());
    }
    Some(match info.get("extracted")?.as_str() {
        Some(answer) => format!("answered `{}`", text::excerpt(answer, MAX_ANSWER_CHARS)),
        None => "gave no answer in the expected form".into(),
    })
}

fn failed_test_names(info: &Mapping) -> Vec<String> {
    let report = info.get("eval_report").unwrap_or(&Value::Null);
    let swe = &report["test_status"];
    let swe =
        [&swe["FAIL_TO_PASS"]["failure"], &swe["PASS_TO_PASS"]["failure"], &swe["unexpected"]];
    let lists = TEST_LISTS.iter().filter_map(|key| info.get(*key)).chain(swe);
    let names = lists.filter_map(Value::as_array).flatten().filter_map(Value::as_str);
    let names: Vec<_> = names.map(String::from).collect();
    // A Harbor result of an earlier release has only the end of the output.
    match report["test_output_tail"].as_str() {
        Some(tail) if names.is_empty() => failed_tests::in_logs(&[tail]),
        _ => names,
    }
}

/// A test's file is left out, so that its name fits in a table's cell.
fn list_tests(names: &[String], count: usize) -> String {
    let shown = names.iter().take(MAX_TESTS_NAMED);
    let shown: Vec<_> =
        shown.map(|name| name.split_once(".py::").map_or(&**name, |(_, test)| test)).collect();
    let more = match count.saturating_sub(shown.len()) {
        0 => String::new(),
        more => format!(" and {more} more"),
    };
    format!("failed: {}{more}", shown.join(", "))
}

#[cfg(test)]
mod tests {
    use super::*;
    use serde_json::json;

    fn cause_of(info: Value, steps: Value) -> String {
        let result = json!({
            "task_id": "t", "prompt_index": 0, "sample_index": 0, "session_id": "s", "family": "f",
            "task_digest": "", "status": "scored", "reward": 0, "info": info, "steps": steps,
            "turns": 1, "usage": {}, "seconds": {"sandbox": 0, "agent": 0, "grading": 0},
            "agent_output": "", "agent_info": {},
        });
        cause(&serde_json::from_value(result).unwrap())
    }

    #[test]
    fn each_familys_info_is_put_in_words() {
        let swe = json!({"test_status": {
            "FAIL_TO_PASS": {"failure": ["a.py::one", "a.py::C::two"], "success": ["a.py::fine"]},
            "PASS_TO_PASS": {"failure": ["three", "four", "five"]},
        }});
        for (info, expected) in [
            (
                json!({"eval_status": "completed", "eval_report": swe}),
                "failed: one, C::two, three and 2 more",
            ),
            (json!({"eval_status": "empty_patch", "eval_report": swe}), "empty patch"),
            (json!({"failed_tests": ["a"], "failed_test_count": 500}), "failed: a and 499 more"),
            (json!({"eval_report": {"test_output_tail": "FAILED a.py::old - no"}}), "failed: old"),
            (json!({"resolved": false, "eval_report": {"rewards": {}}}), "the tests did not pass"),
            (json!({"failed": ["inbox emptied"], "seed": 3}), "failed: inbox emptied"),
            (
                json!({"verdict": "time_limit", "cases_passed": 3, "cases": 9}),
                "time limit on case 4 of 9",
            ),
            (json!({"verdict": "no_code", "cases_passed": 0, "cases": 9}), "no code"),
            (json!({"extracted": "41"}), "answered `41`"),
            (json!({"extracted": null}), "gave no answer in the expected form"),
            (json!({"gate": {"failed": ["builds"]}}), "stopped at the gate; failed: builds"),
            (json!({"judge": {"reason": "Too\nlong."}}), "the judge: Too\\nlong."),
            (json!({"tampered": true, "reason": "a hook"}), "tampered; a hook"),
            (json!({"seed": 3, "failed": 2}), ""),
        ] {
            assert_eq!(cause_of(info, json!([])), expected);
        }
    }

    #[test]
    fn the_tests_of_a_failed_step_are_named() {
        let step = |name, reward, info| {
            let seconds = json!({"sandbox": 0, "agent": 0, "grading": 0});
            json!({"name": name, "reward": reward, "info": info, "turns": 1, "usage": {}, "seconds": seconds, "agent_info": {}})
        };
        let steps =
            json!([step("a", 1, json!({"failed": ["x"]})), step("b", 0, json!({"failed": ["y"]}))]);
        assert_eq!(cause_of(json!({}), steps), "step b: failed: y");
    }
}
