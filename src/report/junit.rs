//! `junit.xml`, in which a wrong answer is a failure and broken infrastructure is an error.

use super::cause::cause;
use super::format::escape_markup;
use super::summary::Summary;
use super::summary_text;
use crate::base::files::write_atomic_with;
use crate::base::text;
use crate::results::{EpisodeResult, read_lines};
use std::io::{self, Write};
use std::path::Path;

const MAX_DETAIL_CHARS: usize = 1000;

fn problem_element(element: &str, kind: &str, message: &str, detail: &str) -> String {
    let [message, detail] = [message, &text::excerpt(detail, MAX_DETAIL_CHARS)].map(escape_markup);
    format!(r#"<{element} type="{kind}" message="{message}">{detail}</{element}>"#)
}

fn test_case(class: &str, name: &str, seconds: f64, problem: &str) -> String {
    let [class, name] = [class, name].map(|it| escape_markup(&text::one_line(it)));
    format!(
        r#"<testcase classname="{class}" name="{name}" time="{seconds:.3}">{problem}</testcase>"#
    )
}

fn episode_case(result: &EpisodeResult, has_samples: bool) -> String {
    let problem = match (&result.error, result.reward) {
        (Some(error), _) => {
            problem_element("error", &error.kind.to_string(), &cause(result), &error.message)
        }
        (None, Some(reward)) if !result.has_passed() => {
            let message = format!("reward {reward}; {}", cause(result));
            let info = serde_json::to_string(&result.info).unwrap_or_default();
            problem_element("failure", "reward", message.trim_end_matches("; "), &info)
        }
        _ => String::new(),
    };
    let id = &result.id;
    let sample = if has_samples { format!(" [{}]", id.sample_index) } else { String::new() };
    let seconds = result.seconds.sandbox + result.seconds.agent + result.seconds.grading;
    test_case(&id.family, &format!("{}{sample}", id.dir_id()), seconds, &problem)
}

/// Writes `junit.xml`, streaming the test cases because a run may have hundreds of thousands.
pub fn write(run: &Path, summary: &Summary) -> io::Result<()> {
    write_atomic_with(&run.join("junit.xml"), |file| write_cases(file, run, summary))
}

fn write_cases(file: &mut impl Write, run: &Path, summary: &Summary) -> io::Result<()> {
    // An incomplete run gets an extra test case with an error, or it would look successful.
    let missing_episodes = summary_text::missing_episodes(summary)
        .map(|missing_episodes| problem_element("error", "incomplete", &missing_episodes, ""));
    let extra = usize::from(missing_episodes.is_some());
    let phases = &summary.seconds;
    let counts = format!(
        r#"name="unirun" tests="{}" failures="{}" errors="{}" time="{:.3}""#,
        summary.episodes + extra,
        summary.scored - summary.passed,
        summary.errors + extra,
        phases.sandbox.total + phases.agent.total + phases.grading.total,
    );
    writeln!(file, r#"<?xml version="1.0" encoding="UTF-8"?>"#)?;
    writeln!(file, "<testsuites {counts}>\n<testsuite {counts}>")?;
    for result in read_lines(run)?.take(summary.episodes) {
        writeln!(file, "{}", episode_case(&result?, summary.episodes > summary.tasks))?;
    }
    if let Some(missing_episodes) = missing_episodes {
        writeln!(file, "{}", test_case("unirun", "every episode ran", 0.0, &missing_episodes))?;
    }
    writeln!(file, "</testsuite>\n</testsuites>")
}
