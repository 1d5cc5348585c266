//! Finds a problem in the columns of a public set's row.

use super::cases::Cases;
use super::language::Language;
use crate::base::typed::{self, Invalid, Mapping};
use crate::task::Prompt;
use serde_json::{Value, json};

/// Where the sets keep their cases, as JSON pointers. A row has the cases of all that it has.
const CASE_PLACES: [&str; 11] = [
    "/cases",
    "/public_test_cases",
    "/private_test_cases",
    "/input_output",
    "/public_tests",
    "/private_tests",
    "/generated_tests",
    "/tests",
    "/test",
    "/verifier_metadata/unit_tests",
    "/reward_model/ground_truth",
];
const STATEMENT_COLUMNS: [&str; 5] =
    ["question_content", "question", "problem", "description", "content"];
const ID_COLUMNS: [&str; 3] = ["id", "question_id", "problem_id"];
/// CodeContests' numbers for the languages.
const CONTEST_LANGUAGES: [(Language, u64); 2] = [(Language::Cpp, 2), (Language::Python, 3)];

/// Reads the cases, and removes them from the columns.
pub fn take_cases(columns: &mut Mapping, function: Option<String>) -> Result<Cases, Invalid> {
    if let Some(key) =
        ["input_file", "output_file"].into_iter().find(|it| text(columns, it).is_some())
    {
        return Err(Invalid::new(key, "only problems that use standard input and output can run"));
    }
    let mut cases = Cases::default();
    cases.name_function(function);
    cases.name_function(text(columns, "func_name").map(String::from));
    for place in CASE_PLACES {
        let (column, inner) = place[1..].split_at(place[1..].find('/').unwrap_or(place.len() - 1));
        let Some(found) = columns.get(column).and_then(|it| it.pointer(inner)) else { continue };
        cases.add(found).map_err(|problem| Invalid::new(place[1..].replace('/', "."), problem))?;
        columns.shift_remove(column);
    }
    if cases.all.is_empty() {
        let problem = "the row has no cases, so any program would pass; give a list of \
                       `{input, output}`";
        return Err(Invalid::new("cases", problem));
    }
    Ok(cases)
}

fn text<'a>(columns: &'a Mapping, key: &str) -> Option<&'a str> {
    columns.get(key)?.as_str().filter(|text| !text.trim().is_empty())
}

/// The row's own messages, or else its statement followed by `instruction`.
pub fn prompt(columns: &Mapping, instruction: &str) -> Result<Prompt, Invalid> {
    if let Some(messages) = columns.get("responses_create_params").and_then(|it| it.get("input")) {
        return typed::parse(messages.clone())
            .map_err(|invalid| invalid.under("responses_create_params.input"));
    }
    let Some(statement) = STATEMENT_COLUMNS.iter().find_map(|key| text(columns, key)) else {
        return Ok(Prompt::default());
    };
    let starter = text(columns, "starter_code")
        .map(|code| format!("Start from this code:\n\n```\n{}\n```\n\n", code.trim_end()));
    let starter = starter.unwrap_or_default();
    Ok(Prompt::from_text(format!("{}\n\n{starter}{instruction}", statement.trim_end())))
}

/// The first program in this language in the `solutions` of APPS, TACO, DeepCoder or CodeContests.
pub fn first_solution(solutions: &Value, language: Language) -> Option<String> {
    let (_, number) = CONTEST_LANGUAGES.into_iter().find(|(known, _)| *known == language)?;
    let program = match solutions {
        Value::String(json) => return first_solution(&serde_json::from_str(json).ok()?, language),
        Value::Array(programs) if language == Language::Python => programs.first()?,
        _ => {
            let index = solutions["language"].as_array()?.iter().position(|it| *it == number)?;
            &solutions["solution"][index]
        }
    };
    let program = program.as_str()?;
    Some(super::language::last_block(program).unwrap_or(program).into())
}

/// Validates a row, gives it an id, and keeps only one solution in each language.
pub fn slim_row(mut row: Mapping) -> Result<Value, Invalid> {
    let mut columns = row.clone();
    let metadata = columns.shift_remove("metadata").map(typed::parse_mapping_or_json).transpose();
    columns.extend(metadata.map_err(|invalid| invalid.under("metadata"))?.unwrap_or_default());
    let function = text(&columns, "function").map(String::from);
    take_cases(&mut columns, function)?;
    if !row.contains_key("prompt") && prompt(&columns, "")?.0.is_empty() {
        return Err(Prompt::missing(&row, &STATEMENT_COLUMNS));
    }
    if let Some(id) = ID_COLUMNS.iter().find_map(|key| row.get(*key)).cloned() {
        row.insert("id".into(), id);
    }
    row.shift_remove("incorrect_solutions");
    if let Some(solutions) = row.get_mut("solutions") {
        let (numbers, programs): (Vec<_>, Vec<_>) = CONTEST_LANGUAGES
            .into_iter()
            .filter_map(|(language, number)| Some((number, first_solution(solutions, language)?)))
            .unzip();
        *solutions = json!({"language": numbers, "solution": programs});
    }
    Ok(row.into())
}
