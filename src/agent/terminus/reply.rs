//! Reads a reply of the model. It accepts what Terminal-Bench's reference agent accepts.

use crate::base::text::regex;
use crate::base::typed::Mapping;
use crate::model::json;
use crate::tools::terminal::{DEFAULT_WAIT, wait_time};
use serde_json::Value;
use std::ops::Range;
use std::time::Duration;

const REQUIRED_FIELDS: [&str; 3] = ["analysis", "plan", "commands"];

#[derive(Debug, PartialEq)]
pub struct Command {
    pub keystrokes: String,
    pub duration: Duration,
}

#[derive(Debug, PartialEq)]
pub struct Reply {
    pub analysis: String,
    pub plan: String,
    pub commands: Vec<Command>,
    pub is_complete: bool,
    /// Mistakes that did not prevent reading the reply.
    pub warnings: Vec<String>,
}

/// The error is for the model.
pub fn parse(text: &str) -> Result<Reply, String> {
    let problem = match parse_first_object(text) {
        Ok(reply) => return Ok(reply),
        Err(problem) => problem,
    };
    let repairs = [
        (close_braces(text), "Closing braces were missing at the end."),
        (find_flat_object(text), "The object had to be picked out of other text."),
    ];
    for (repaired, warning) in repairs {
        if let Some(Ok(mut reply)) = repaired.as_deref().map(parse_first_object) {
            reply.warnings.insert(0, warning.into());
            return Ok(reply);
        }
    }
    Err(problem)
}

fn close_braces(text: &str) -> Option<String> {
    let missing = text.matches('{').count().checked_sub(text.matches('}').count())?;
    (missing > 0).then(|| text.to_owned() + &"}".repeat(missing))
}

/// The first valid object with at most two levels of braces, wherever quotes are.
fn find_flat_object(text: &str) -> Option<String> {
    let candidates = regex!(r"\{(?:[^{}]|\{[^{}]*\})*\}").find_iter(text);
    candidates.map(|found| found.as_str()).find(|it| json::parse(it).is_some()).map(String::from)
}

/// Finds the first balanced braces outside quotes.
fn first_object(text: &str) -> Option<Range<usize>> {
    let (mut start, mut depth, mut is_quoted) = (None, 0i64, false);
    let mut bytes = text.bytes().enumerate();
    while let Some((at, byte)) = bytes.next() {
        match byte {
            b'\\' => drop(bytes.next()),
            b'"' => is_quoted = !is_quoted,
            b'{' if !is_quoted => {
                if depth == 0 {
                    start = Some(at);
                }
                depth += 1;
            }
            b'}' if !is_quoted => {
                depth -= 1;
                if depth == 0 {
                    return start.map(|start| start..at + 1);
                }
            }
            _ => {}
        }
    }
    None
}

fn parse_first_object(text: &str) -> Result<Reply, String> {
    let place = first_object(text).ok_or("The reply has no complete JSON object.")?;
    let mut warnings = Vec::new();
    for (side, outside) in [("before", &text[..place.start]), ("after", &text[place.end..])] {
        if !outside.trim().is_empty() {
            warnings.push(format!("There is text {side} the JSON object."));
        }
    }
    let fields = parse_object(&text[place])?;
    if let Some(missing) = REQUIRED_FIELDS.iter().find(|name| !fields.contains_key(**name)) {
        return Err(format!("The field `{missing}` is missing."));
    }
    let [analysis, plan] = ["analysis", "plan"].map(|name| match &fields[name] {
        Value::String(text) => text.clone(),
        other => {
            warnings.push(format!("`{name}` is not a string."));
            other.to_string()
        }
    });
    let entries = fields["commands"].as_array().ok_or("`commands` is not an array.")?;
    if !fields.keys().filter(|key| REQUIRED_FIELDS.contains(&key.as_str())).eq(REQUIRED_FIELDS) {
        warnings.push("The fields are not in the order `analysis`, `plan`, `commands`.".into());
    }
    let is_complete = read_completion(fields.get("task_complete"), &mut warnings);
    let commands = entries.iter().enumerate().map(|(index, entry)| {
        read_command(entry, index + 1, index + 1 == entries.len(), &mut warnings)
    });
    let commands = match commands.collect() {
        Ok(commands) => commands,
        Err(problem) if is_complete => {
            warnings.push(problem);
            Vec::new()
        }
        Err(problem) => return Err(problem),
    };
    Ok(Reply { analysis, plan, commands, is_complete, warnings })
}

fn parse_object(text: &str) -> Result<Mapping, String> {
    serde_json::from_str(text).or_else(|error| match json::parse(text) {
        Some(Value::Object(fields)) => Ok(fields),
        _ => Err(format!("The JSON is not valid: {error}.")),
    })
}

fn read_completion(field: Option<&Value>, warnings: &mut Vec<String>) -> bool {
    let is_set = match field.unwrap_or(&Value::Null) {
        Value::Null => return false,
        Value::Bool(flag) => return *flag,
        Value::String(word) => return ["true", "yes", "1"].contains(&&*word.to_lowercase()),
        Value::Number(number) => number.as_f64() != Some(0.0),
        Value::Array(items) => !items.is_empty(),
        Value::Object(fields) => !fields.is_empty(),
    };
    warnings.push("`task_complete` is not a boolean.".into());
    is_set
}

fn read_command(
    entry: &Value,
    number: usize,
    is_last: bool,
    warnings: &mut Vec<String>,
) -> Result<Command, String> {
    let keystrokes = entry["keystrokes"].as_str().ok_or_else(|| {
        format!("Command {number} is not an object with the string `keystrokes`.")
    })?;
    let duration = match &entry["duration"] {
        Value::Bool(flag) => Some(Duration::from_secs(u64::from(*flag))),
        seconds @ Value::Number(_) => wait_time(seconds),
        _ => None,
    };
    if duration.is_none() {
        warnings.push(format!("Command {number} has no number as its `duration`, so it got 1."));
    }
    let names = entry.as_object().into_iter().flat_map(Mapping::keys).map(String::as_str);
    let unknown: Vec<_> = names.filter(|name| !["keystrokes", "duration"].contains(name)).collect();
    if !unknown.is_empty() {
        warnings.push(format!("Command {number} has unknown fields: {}.", unknown.join(", ")));
    }
    if !is_last && !keystrokes.is_empty() && !keystrokes.ends_with('\n') {
        warnings.push(format!(
            "Command {number} has no newline at its end, so the next one may continue its line."
        ));
    }
    Ok(Command { keystrokes: keystrokes.into(), duration: duration.unwrap_or(DEFAULT_WAIT) })
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::collection::vec;
    use proptest::prelude::*;
    use proptest::strategy::ValueTree;
    use proptest::test_runner::TestRunner;
    use serde_json::json;

    const LIST: &str =
        r#"{"analysis": "a", "plan": "p", "commands": [{"keystrokes": "ls {\n", "duration": 99}]"#;

    #[test]
    fn text_around_the_object_is_a_warning() {
        let reply = parse(&format!("```json\n{LIST}}}\n```")).unwrap();
        let command = Command { keystrokes: "ls {\n".into(), duration: Duration::from_secs(60) };
        assert_eq!((reply.commands, reply.warnings.len()), (vec![command], 2));
    }

    #[test]
    fn missing_closing_braces_are_added() {
        assert_eq!(parse(LIST).unwrap().commands.len(), 1);
    }

    #[test]
    fn a_missing_field_is_named() {
        assert_eq!(parse(r#"{"analysis": ""}"#), Err("The field `plan` is missing.".into()));
    }

    /// Replies that are valid, or have the mistakes that models make.
    fn replies() -> impl Strategy<Value = String> {
        let one_of = |values: Value| prop::sample::select(values.as_array().unwrap().clone());
        let object = |fields: Vec<(&str, Option<Value>)>| -> Value {
            fields.into_iter().filter_map(|(name, value)| Some((name, value?))).collect()
        };
        let usually = move |values| prop::option::weighted(0.95, one_of(values));
        let command = (
            usually(json!(["ls\n", "ls\n", "C-c", "", "echo ${A}\n", "é \"{\\\n", "}\n", 3])),
            usually(json!([0.1, 2, 0, 600, -1, "5", null, true])),
            prop::option::weighted(0.1, Just(json!("x"))),
        );
        let command = command.prop_map(move |(keystrokes, duration, other)| {
            object(vec![("keystrokes", keystrokes), ("duration", duration), ("other", other)])
        });
        let commands = prop_oneof![
            15 => vec(command, 0..3).prop_map(Value::from),
            1 => one_of(json!(["ls", ["ls"], null])),
        ];
        let fields = (
            usually(json!(["seen", "", "a {brace", 1])),
            usually(json!(["next", "\"quoted\"", ["list"]])),
            commands,
            prop::option::of(one_of(json!([true, false, "Yes", "no", 1, 0, null, [0]]))),
            prop::bool::weighted(0.1),
        );
        let body = fields.prop_map(move |(analysis, plan, commands, complete, is_reversed)| {
            let mut fields = vec![("analysis", analysis), ("plan", plan)];
            fields.extend([("commands", Some(commands)), ("task_complete", complete)]);
            if is_reversed {
                fields.reverse();
            }
            object(fields).to_string()
        });
        let around =
            || prop_oneof![3 => Just(String::new()), 1 => "(text |```|\n|[{}\"\\\\]){1,3}"];
        let cut = prop_oneof![4 => Just(0), 1 => 1..4usize];
        (around(), body, cut, around()).prop_map(|(before, body, cut, after)| {
            format!("{before}{}{after}", &body[..body.floor_char_boundary(body.len() - cut)])
        })
    }

    const ORACLE: &str = r#"
import json, sys
from harbor.agents.terminus_2.terminus_json_plain_parser import TerminusJSONPlainParser
def read(text):
    got = TerminusJSONPlainParser().parse_response(text)
    commands = [[it.keystrokes, max(0.0, min(it.duration, 60.0))] for it in got.commands]
    return None if got.error else [commands, bool(got.is_task_complete), len(got.warning.splitlines())]
json.dump([read(text) for text in json.load(open(sys.argv[1]))], sys.stdout)"#;

    #[test]
    #[ignore = "needs Harbor"]
    fn replies_are_read_as_harbor_reads_them() {
        let mut runner = TestRunner::new(crate::testing::seeded());
        let strategy = replies();
        let texts: Vec<_> =
            (0..5000).map(|_| strategy.new_tree(&mut runner).unwrap().current()).collect();
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, json!(texts).to_string()).unwrap();
        let python = std::env::var("UNIRUN_TOOLS").unwrap() + "/harbor/bin/python";
        let mut oracle = std::process::Command::new(python);
        oracle.env("HARBOR_TELEMETRY", "off").env("LITELLM_LOCAL_MODEL_COST_MAP", "True");
        let ran = oracle.args(["-c", ORACLE]).arg(file.path()).output().unwrap();
        assert!(ran.status.success(), "{}", String::from_utf8_lossy(&ran.stderr));
        let expected: Vec<Value> = serde_json::from_slice(&ran.stdout).unwrap();
        assert!((1000..4500).contains(&expected.iter().filter(|it| it.is_array()).count()));
        for (text, expected) in texts.iter().zip(expected) {
            let found = parse(text).ok().map(|reply| {
                let commands = reply.commands.iter();
                let commands = commands.map(|it| json!([it.keystrokes, it.duration.as_secs_f64()]));
                json!([Value::from_iter(commands), reply.is_complete, reply.warnings.len()])
            });
            assert_eq!(json!(found), expected, "{text}");
        }
    }

    proptest! {
        #![proptest_config(crate::testing::seeded())]

        #[test]
        fn keystrokes_are_read_unchanged(keystrokes in any::<String>(), prose in "[^{}\"\\\\]{0,9}") {
            let object = json!({"analysis": "", "plan": "", "commands": [{"keystrokes": keystrokes}]});
            let reply = parse(&format!("{prose}{object}{prose}")).unwrap();
            prop_assert_eq!(reply.commands, [Command { keystrokes, duration: DEFAULT_WAIT }]);
        }
    }
}
