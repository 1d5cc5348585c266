//! `prepare humaneval` and `prepare mbpp`.

use crate::support::*;

fn prepared(provider: Provider, kind: &str, source: &str) -> Project {
    let project = Project::new(provider, json!({}), &[]);
    project.unirun(&["prepare", kind, source, "--out", "rows.jsonl"]).exits(0);
    project
}

fn rewards(project: &Project, agent: &str) -> Vec<Option<f64>> {
    let _ = std::fs::remove_dir_all(project.path("out"));
    project.run(&["--agent", agent]).exits(0).rewards()
}

fn verify(project: &Project) -> RunOutput {
    project.unirun(&["verify-grader", "--config", "config.yaml", "--all", "--repeat", "1"]).exits(0)
}

#[test]
fn both_kinds_of_record_become_sound_tasks() {
    let humaneval = json!({
        "task_id": "Made/0", "entry_point": "halve", "prompt": "def double(n):\n    return 2 * n\n\ndef halve(n):\n    \"\"\"Undo double.\"\"\"\n",
        "canonical_solution": "    return n // 2\n", "test": "def check(candidate):\n    assert candidate(double(7)) == 7\n",
    });
    let mbpp = json!({
        "task_id": 1, "text": "Count the letters of a box's word.", "test_setup_code": "box = Box('aab')",
        "code": "from collections import Counter\r\nclass Box:\r\n  def __init__(self, word): self.word = word\r\ndef letters(box):\r\n  return Counter(box.word)",
        "test_list": ["assert letters(box) == {'a': 2, 'b': 1}"],
    });
    let source = Project::empty();
    for (kind, record) in [("humaneval", humaneval), ("mbpp", mbpp)] {
        source.write("records.json", json!([record]).to_string());
        let project =
            prepared(Provider::Local, kind, source.path("records.json").to_str().unwrap());
        assert_eq!(
            [rewards(&project, "oracle"), rewards(&project, "noop")],
            [[Some(1.0)], [Some(0.0)]]
        );
        verify(&project);
    }
    let refused =
        source.unirun(&["prepare", "humaneval", "records.json", "--out", "rows.jsonl"]).exits(2);
    assert!(refused.stderr.contains("records.json:1") && !source.path("rows.jsonl").exists());
}

#[test]
fn a_value_passes_only_where_it_would_in_one_process_and_a_split_can_be_chosen() {
    let record = |id, value: &str, test: &str| {
        let code = format!("from fractions import Fraction\ndef f():\n  return {value}");
        json!({"task_id": id, "text": "Return it.", "code": code, "test_list": [format!("assert {test}")]})
    };
    let records = [
        record(11, "filter(None, [0, 1])", "f() == [1]"),
        record(12, "{'a': (iter([1]),)}", "list(f()['a'][0]) == [1]"),
        record(510, "Fraction(3, 2)", "f() == 1.5"),
        record(511, "1", "f() == 1"),
    ];
    let project = Project::local(&[]);
    project.write("records.json", json!(records).to_string());
    project
        .unirun(&["prepare", "mbpp", "records.json", "--split=test", "--out=rows.jsonl"])
        .exits(0);
    // The first is a reference solution that fails, which is an error.
    assert_eq!(
        project.run(&["--agent", "oracle"]).exits(3).rewards(),
        [None, Some(1.0), Some(1.0)]
    );
}

#[test]
#[ignore = "needs public data"]
fn the_oracle_solves_all_of_both_and_neither_nothing_nor_a_cheat_pays() {
    for (kind, file, count) in [
        ("humaneval", "data/humaneval.jsonl.gz", 164),
        ("mbpp", "data/mbpp-sanitized.jsonl.gz", 427),
    ] {
        let project = prepared(Provider::Native, kind, &shared(file));
        assert_eq!(rewards(&project, "oracle"), vec![Some(1.0); count]);
        assert_eq!(rewards(&project, "noop"), vec![Some(0.0); count]);
        assert_has!(verify(&project).stdout, format!("{count} of {count} graders are sound"));
    }
}
