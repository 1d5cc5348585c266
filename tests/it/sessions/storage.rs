//! Sessions and graded items are stored like any episode.

use super::*;

#[test]
fn report_show_and_export_read_sessions() {
    let (service, project) = serve_local();
    let session =
        Session::open_with(&service, json!({"row": "t", "session_id": "a", "tag": "step"}));
    session.exec("echo prepared");
    let observation = session.shell(SOLVE)["observation"].take();
    session.post("grade", json!({"answer": "It is written."})).json();
    let request = json!({"items": [{"row": "t", "answer": "No."}], "tag": "step"});
    post(&service, "grade", request).results();

    let summary = project.unirun(&["report", "out/step", "--json"]).exits(0).json();
    assert_eq!((&summary["scored"], &summary["mean_reward"]), (&json!(2), &json!(0.5)));
    assert_has!(
        project.unirun(&["show", "out/step", "t.a"]).exits(0).stdout,
        SOLVE,
        "It is written."
    );
    let log = std::fs::read_to_string(project.path("out/step/episodes/t.a/0/episode.log"));
    assert_has!(log.unwrap(), "echo prepared");

    let mut lines =
        json_lines(&project.unirun(&["export", "out", "--format", "chat"]).exits(0).stdout);
    lines.sort_by_key(|line| line["reward"] == 0.0);
    let prompt = &session.opened["messages"][0];
    let function = json!({"name": "shell", "arguments": json!({"command": SOLVE}).to_string()});
    let call = json!({"id": "call_0", "type": "function", "function": function});
    let of_session = json!([
        prompt,
        {"role": "assistant", "content": "", "tool_calls": [call]},
        {"role": "tool", "content": observation, "tool_call_id": "call_0"},
        {"role": "assistant", "content": "It is written."},
    ]);
    let of_item = json!([prompt, {"role": "assistant", "content": "No."}]);
    assert_eq!(column(&lines, "messages"), json!([of_session, of_item]));
    assert_eq!(lines[0]["tools"], session.opened["tools"]);
}
