//! The rows of each public set, `prepare code`, and `verify-grader`.

use super::*;

/// Evaluates a Python expression of bytes, and compresses them as LiveCodeBench does.
fn compressed(expression: &str) -> String {
    let script = format!(
        "import base64, json, os, pickle, zlib\nprint(base64.b64encode(zlib.compress({expression})).decode())"
    );
    let output = std::process::Command::new("python3").args(["-c", &script]).output().unwrap();
    String::from_utf8(output.stdout).unwrap().trim().into()
}

/// A row of each set, and a program that passes it.
fn rows() -> Vec<(Value, &'static str)> {
    let columns = json!({"inputs": ["1 2\n", ["4 5"]], "outputs": ["3\n", ["9"]]});
    let lists = json!({"input": ["1 2\n", "4 5\n"], "output": ["3\n", "9\n"]});
    let call =
        |input, output| json!([{"input": input, "output": output, "testtype": "functional"}]);
    let private = compressed(&format!("pickle.dumps(json.dumps({}))", call("4\n5", "9")));
    let calls = json!({"fn_name": "top", "inputs": [[{"1": 0, "2": 0}], [{"7": 0}]], "outputs": [[2], [7]]});
    let messages = json!([{"role": "user", "content": "Add."}]);
    vec![
        (
            json!({
                "question_id": "lcb", "question_content": "Add.", "starter_code": "class Solution:",
                "public_test_cases": call("1\n2", "3").to_string(), "private_test_cases": private,
                "metadata": r#"{"func_name": "add"}"#,
            }),
            "class Solution:\n    def add(self, a, b): return a + b",
        ),
        (
            json!({
                "question": "Add.", "input_output": columns.to_string(), "name": "Sum",
                "solutions": json!([SUM]).to_string(), "time_limit": "2 seconds", "starter_code": "",
            }),
            SUM,
        ),
        (
            json!({"question": "Largest key.", "input_output": calls.to_string(), "solutions": ""}),
            "def top(counts): return max(counts) + 0",
        ),
        (
            json!({
                "description": "Add.", "public_tests": {"input": [], "output": []},
                "private_tests": lists, "generated_tests": lists, "input_file": "",
                "solutions": {"language": [2, 3], "solution": ["int main() {}", SUM]},
                "incorrect_solutions": {"language": [], "solution": []}, "time_limit": {"seconds": 2},
            }),
            SUM,
        ),
        (
            json!({"problem": "Add.", "tests": sum_cases().to_string(), "solutions": [fenced(SUM)]}),
            SUM,
        ),
        (
            json!({
                "responses_create_params": {"input": messages},
                "verifier_metadata": {"unit_tests": columns},
            }),
            SUM,
        ),
        (
            json!({
                "prompt": messages, "data_source": "taco", "extra_info": {"index": 0},
                "reward_model": {"style": "rule", "ground_truth": columns.to_string()},
            }),
            SUM,
        ),
    ]
}

#[test]
fn each_sets_rows_run_as_they_are_and_prepared() {
    let (raw, programs): (Vec<_>, Vec<_>) = rows().into_iter().unzip();
    let project = project(Provider::Native, json!({}), &raw);
    project.unirun(&["prepare", "code", "rows.jsonl", "--out", "prepared.jsonl"]).exits(0);
    let prepared = json_lines(&std::fs::read_to_string(project.path("prepared.jsonl")).unwrap());
    assert_eq!(prepared[0]["id"], "lcb");
    let pairs = [raw, prepared].concat().into_iter().zip(programs.iter().cycle());
    let pairs = pairs
        .flat_map(|(row, program)| [(row.clone(), fenced(program)), (row, fenced("print(3)"))]);
    assert_eq!(column(&grade(&project, pairs), "reward"), json!([1.0, 0.0].repeat(14)));

    let flags = ["--agent=oracle", "--dataset=prepared.jsonl", "--skip-invalid"];
    std::fs::remove_dir_all(project.path("out")).unwrap();
    assert_eq!(project.run(&flags).exits(0).rewards(), [Some(1.0); 3]);
}

#[test]
fn a_row_that_cannot_run_is_refused_with_its_cause() {
    let scratch = tempfile::tempdir().unwrap();
    let marker = scratch.path().join("ran");
    let exploit = format!(
        "pickle.dumps(type('A', (), {{'__reduce__': lambda _: (os.mkdir, ({marker:?},))}})())"
    );
    let cases = [
        (json!({"input_output": ""}), "the row has no cases"),
        (json!({"input_output": r#"{"inputs": ["1"], "outputs": []}"#}), "1 inputs but 0 outputs"),
        (json!({"cases": sum_cases(), "input_file": "in.txt"}), "`input_file`: only problems"),
        (json!({"private_test_cases": compressed(&exploit)}), "never loaded"),
        (json!({"cases": sum_cases(), "function": "f"}), "case 0 needs a list of arguments"),
        (json!({"cases": sum_cases(), "grading": "in_place"}), "always run in a clean sandbox"),
    ];
    let rows: Vec<_> =
        cases.iter().map(|(row, _)| with(json!({"prompt": "p"}), row.clone())).collect();
    let project = project(Provider::Native, json!({}), &rows);
    let ran = project.unirun(&["inspect-dataset", "--config", "config.yaml"]).exits(2);
    for (_, cause) in cases {
        assert_has!(ran.stdout, cause);
    }
    assert!(!marker.exists());
}

#[test]
fn the_bundled_problems_are_sound_as_replies_and_as_files() {
    let config = bundled("configs/code.yaml");
    for mode in ["--set=file=null", "--set=file=solution.py"] {
        let flags = ["--config", &config, "--set=sandbox.provider=native", mode];
        Project::empty()
            .unirun(&[&["verify-grader", "--all", "--repeat=1"], &flags[..]].concat())
            .exits(0);
    }
}

#[test]
fn cases_that_a_constant_passes_are_not_sound() {
    let row = json!({"prompt": "p", "cases": [sum_cases()[0]], "solution": SUM});
    let project = project(Provider::Native, json!({}), &[row]);
    let ran = project.unirun(&["verify-grader", "--config", "config.yaml", "--all"]).exits(1);
    assert_has!(ran.stdout, "FAILED: check: always the first case's output");
}
