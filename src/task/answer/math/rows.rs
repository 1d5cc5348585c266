//! Finds the question and the answer in the rows of GSM8K, MATH, DAPO and verl.

use crate::base::text::regex;
use crate::base::typed::{Invalid, Mapping};
use crate::task::Prompt;
use crate::task::answer::{as_texts, latex};
use serde_json::Value;

const QUESTION_COLUMNS: [&str; 2] = ["question", "problem"];
const INSTRUCTION: &str = r"Solve this step by step, and put your final answer in \boxed{}.";

/// The question, followed by how to answer it. Empty if the columns have none.
pub fn prompt_in(columns: &Mapping) -> Prompt {
    let question = QUESTION_COLUMNS.iter().find_map(|column| columns.get(*column)?.as_str());
    let question = question.filter(|text| !text.trim().is_empty());
    question.map(|it| Prompt::from_text(format!("{it}\n\n{INSTRUCTION}"))).unwrap_or_default()
}

/// The answer of a row that has no `answer`: verl's ground truth, or the solution's last box.
pub fn answer_in(columns: &Mapping, solution: Option<&str>) -> Value {
    let ground_truth = columns.get("reward_model").and_then(|it| it.get("ground_truth"));
    let in_solution = || solution.and_then(latex::last_boxed).map(Value::from);
    ground_truth.cloned().or_else(in_solution).unwrap_or_default()
}

/// Returns the row if it has a question and an answer.
pub fn check_row(row: Mapping) -> Result<Value, Invalid> {
    if !row.contains_key("prompt") && prompt_in(&row).0.is_empty() {
        return Err(Prompt::missing(&row, &QUESTION_COLUMNS));
    }
    let solution = row.get("solution").and_then(Value::as_str);
    let answer = row.get("answer").cloned().unwrap_or_else(|| answer_in(&row, solution));
    if as_texts("answer", &answer)?.is_empty() {
        return Err(Invalid::new("answer", "the row has no answer, and no solution with a box"));
    }
    Ok(row.into())
}

/// Reduces a worked answer to its result: what follows GSM8K's `####`, or the last box.
pub fn final_answer(answer: &str) -> String {
    match regex!(r"(?:^|\n)#### *(.+?)\s*$").captures(answer) {
        Some(found) if regex!(r"^-?[0-9]{1,3}(?:,[0-9]{3})+$").is_match(&found[1]) => {
            found[1].replace(',', "")
        }
        Some(found) => found[1].into(),
        None => latex::last_boxed(answer).unwrap_or(answer).trim().into(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_worked_answer_is_reduced_to_its_result() {
        assert_eq!(final_answer("2 * 540 = <<2*540=1080>>1080\r\n#### 1,080\r\n"), "1080");
        assert_eq!(final_answer(r"So it is $\boxed{\frac{1}{2}}$."), r"\frac{1}{2}");
        assert_eq!(final_answer(" 1,2 "), "1,2");
    }

    #[test]
    fn a_row_without_a_question_is_refused_with_its_columns() {
        let row = Mapping::from_iter([("Question".into(), "1 + 1?".into())]);
        let message = check_row(row).unwrap_err().to_string();
        assert!(message.contains("one of `question`, `problem`"), "{message}");
        assert!(message.contains(r#"columns are "Question""#), "{message}");
    }
}
