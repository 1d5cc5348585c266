//! What the agent tells the model.

use crate::tools::terminal::View;

pub const CUT_OFF: &str = "Your reply was cut off at the token limit, so none of its commands ran. \
    Send them again, divided over several shorter replies.";

pub const SUMMARY_REQUEST: &str = "Your context is nearly full, and a colleague will take over \
    with nothing but the task and your notes. Write those notes now, in prose and not as JSON. \
    Cover the commands that mattered and their results, the files, settings and errors that you \
    found, the problems that you met and how you dealt with them, and exactly what remains to do.";

pub fn opening(task: &str, view: View) -> String {
    format!("{}\n# Task\n\n{task}\n\n# Terminal\n\n{}", include_str!("format.md"), output(view))
}

pub fn output(view: View) -> String {
    match view {
        View::NewOutput(text) => format!("New output in the terminal:\n{text}"),
        View::Screen { text, .. } => format!("The terminal's screen:\n{text}"),
    }
}

pub fn unreadable(problem: &str) -> String {
    format!("Your reply could not be read, so nothing ran. {problem} Send a corrected JSON object.")
}

pub fn with_warnings(warnings: &[String], output: String) -> String {
    if warnings.is_empty() {
        return output;
    }
    format!("Warnings about your last reply:\n- {}\n\n{output}", warnings.join("\n- "))
}

pub fn confirmation_request(output: &str) -> String {
    format!(
        "{output}\n\nYou have marked the task as complete. Once you confirm that, your work is \
         graded as it stands. To confirm, set \"task_complete\": true in your next reply too."
    )
}

pub fn questions_request(task: &str, summary: &str, screen: &str) -> String {
    format!(
        "You are taking over this task from a colleague.\n\n# Task\n\n{task}\n\n\
         # Your colleague's notes\n\n{summary}\n\n# The terminal's screen\n\n{screen}\n\n\
         This is your only chance to ask about what the notes leave out. Write five or more \
         questions, in prose."
    )
}

pub fn answers_request(questions: &str) -> String {
    format!("Your colleague has these questions. Answer each fully, in prose.\n\n{questions}")
}

pub fn handover(answers: &str) -> String {
    format!(
        "Your colleague's answers:\n\n{answers}\n\nYour colleague has left. Carry on with the \
         task, and reply with the JSON object that was described at the start."
    )
}

pub fn history_dropped(screen: &str) -> String {
    format!(
        "The later turns no longer fit your context, and were dropped. Carry on with the task. \
         The end of the terminal's screen:\n{screen}"
    )
}
