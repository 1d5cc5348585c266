//! HumanEval and MBPP: the agent writes a Python function, which hidden assertions then call.

use anyhow::{Context, Result};
use serde::Deserialize;
use serde_json::{Value, json};

const GRADER: &str = include_str!("function_grader.py");
const SUBMISSION: &str = "solution.py";

struct Problem<'a> {
    id: String,
    prompt: String,
    starter: &'a str,
    solution: String,
    /// Trusted code that the tests need.
    setup: String,
    tests: String,
    /// The functions of the submission that the tests call.
    functions: Vec<&'a str>,
    verify_timeout: u32,
}

impl Problem<'_> {
    fn into_row(self) -> Value {
        let files = json!({"grade.py": GRADER, "setup.py": self.setup, "tests.py": self.tests});
        json!({
            "id": self.id,
            "prompt": self.prompt,
            "files": {SUBMISSION: self.starter},
            "grader": {"entrypoint": "grade.py", "files": files, "env": {"FUNCTIONS": self.functions.join(" ")}},
            "solution": {"files": {SUBMISSION: self.solution}},
            "verify_timeout": self.verify_timeout,
        })
    }
}

#[derive(Deserialize)]
pub struct HumanEval {
    task_id: String,
    prompt: String,
    canonical_solution: String,
    test: String,
    entry_point: String,
}

pub fn humaneval(record: HumanEval) -> Result<Value> {
    let HumanEval { task_id, prompt, canonical_solution, test, entry_point } = record;
    let problem = Problem {
        id: task_id,
        prompt: format!(
            "Complete the function `{entry_point}` in {SUBMISSION}, which now reads:\n\n```python\n{prompt}```"
        ),
        starter: &prompt,
        solution: format!("{prompt}{canonical_solution}"),
        // Some tests use the prompt's other functions.
        setup: prompt.clone(),
        tests: format!("{test}\ncheck({entry_point})\n"),
        functions: vec![&entry_point],
        verify_timeout: 20,
    };
    Ok(problem.into_row())
}

#[derive(Deserialize)]
pub struct Mbpp {
    task_id: u32,
    #[serde(alias = "text")]
    prompt: String,
    code: String,
    test_list: Vec<String>,
    #[serde(default)]
    test_imports: Vec<String>,
    #[serde(default)]
    test_setup_code: String,
}

pub fn mbpp(record: Mbpp) -> Result<Value> {
    let tests = format!("{}\n{}\n", record.test_setup_code, record.test_list.join("\n"));
    let example = record.test_list.first().context("`test_list` is empty")?;
    let is_called = |name: &&str| {
        tests.split(|c: char| !c.is_alphanumeric() && c != '_').any(|word| word == *name)
    };
    let code = record.code.replace("\r\n", "\n");
    let defined =
        code.lines().filter_map(|line| Some(line.strip_prefix("def ")?.split('(').next()?.trim()));
    // Tests may build their inputs from the reference solution's classes, and use its imports.
    let mut setup: Vec<_> = record.test_imports.iter().map(String::as_str).collect();
    let mut is_in_class = false;
    for line in code.lines() {
        is_in_class = line.starts_with("class ")
            || (is_in_class && line.chars().next().is_none_or(char::is_whitespace));
        if is_in_class || line.starts_with("import ") || line.starts_with("from ") {
            setup.push(line);
        }
    }
    let split = match record.task_id {
        ..=10 => "prompt",
        11..=510 => "test",
        511..=600 => "validation",
        _ => "train",
    };
    let problem = Problem {
        id: format!("Mbpp/{}", record.task_id),
        prompt: format!(
            "{}\n\nPut it in {SUBMISSION}. It must pass tests such as:\n\n```python\n{example}\n```",
            record.prompt
        ),
        starter: "",
        solution: format!("{}\n{code}\n", record.test_imports.join("\n")),
        setup: setup.join("\n"),
        functions: defined.filter(is_called).collect(),
        tests: tests.clone(),
        verify_timeout: 60,
    };
    anyhow::ensure!(
        !problem.functions.is_empty(),
        "the tests call no function that `code` defines"
    );
    let mut row = problem.into_row();
    row["metadata"] = json!({"split": split});
    Ok(row)
}
