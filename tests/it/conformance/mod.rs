//! The behaviour that every provider must have.

mod requests;

use crate::support::project::{KEY, printed};
use crate::support::*;

on_providers!([local, native, native_image, docker, docker_writable, kubernetes, kubernetes_writable] {
    rewards_and_grader_errors_are_recorded,
    the_shell_keeps_its_state,
    a_failing_command_does_not_end_the_shell,
    a_shell_that_ends_is_restarted,
    the_api_key_is_not_in_the_environment,
    a_timeout_kills_only_the_commands_processes,
    standard_input_is_empty,
    invalid_utf8_and_escape_sequences_are_cleaned,
    huge_output_is_clipped,
    a_command_that_keeps_prompting_gets_a_hint,
    large_commands_and_files_arrive_intact,
    the_submission_reaches_the_grader_unchanged,
    clean_grading_has_none_of_the_agents_processes_or_other_files,
    grading_in_place_keeps_a_server,
    grading_in_place_detects_access_to_the_graders_files,
    one_episode_leaves_nothing_for_the_next,
    only_a_missing_or_oversized_workspace_scores_zero,
    exceeding_the_memory_limit_kills_only_the_process,
    the_storage_limit_is_enforced,
    a_deep_tree_reaches_the_grader,
    a_tree_deeper_than_any_path_is_removed,
});

/// Checks the reward of every task in the run.
fn assert_rewards(ran: &RunOutput, expected: Value) {
    assert_eq!(ran.results().len(), expected.as_object().unwrap().len());
    for (id, reward) in expected.as_object().unwrap() {
        assert_eq!(ran.result(id)["reward"].as_f64(), reward.as_f64(), "{id}");
    }
}

/// Runs one episode of these steps, and returns the observation of each.
fn observe(provider: Provider, config: Value, steps: Value) -> Vec<String> {
    let project = Project::new(provider, config, &[task("t", steps)]);
    project.run(&[]).exits(0).observations("t")
}

fn rewards_and_grader_errors_are_recorded(provider: Provider) {
    let python = "import json, pathlib, sys\nanswer = pathlib.Path(sys.argv[1], 'answer').read_text()\n\
                  print('noise')\nprint(json.dumps({'reward': {'42\\n': 1, '41\\n': 0.5}.get(answer, 0), 'seen': answer}))";
    let row = |id, answer, script| {
        let grader = json!({"entrypoint": "grade.py", "files": {"grade.py": script}});
        with(task(id, json!([format!("echo {answer} > answer")])), json!({"grader": grader}))
    };
    let rows = [
        row("right", 42, python),
        row("partial", 41, python),
        row("wrong", 7, python),
        row("broken", 42, "1 / 0"),
    ];
    let project = Project::new(provider, json!({}), &rows);
    let ran = project.run(&[]).exits(3);
    assert_rewards(&ran, json!({"right": 1, "partial": 0.5, "wrong": 0, "broken": null}));
    assert_eq!(ran.result("partial")["info"], json!({"seen": "41\n"}));
    assert_eq!(ran.result("broken")["error"]["kind"], "grader");
    assert_has!(ran.result("broken")["error"]["message"], "ZeroDivisionError");
    assert_eq!(ran.summary()["mean_reward"], 0.5);
    assert_eq!(ran.summary()["mean_reward_all"], 0.375);
}

fn observe_one(provider: Provider, config: Value, command: &str) -> String {
    observe(provider, config, json!([command])).remove(0)
}

const SET_STATE: &str = "mkdir sub && cd sub; x=kept; f() { echo 'it'\\''s'; }";
const PRINT_STATE: &str = "echo \"$x ${PWD##*/}\"";

fn the_shell_keeps_its_state(provider: Provider) {
    let steps = json!([SET_STATE, PRINT_STATE, "f; echo err >&2; (exit 124)"]);
    let [set, state, function] = observe(provider, json!({}), steps).try_into().unwrap();
    assert_eq!(set, printed("(empty)"));
    assert_eq!(state, printed("kept sub"));
    assert_eq!(function, "[exit code: 124]\n[stdout]\nit's\n[stderr]\nerr");
}

fn a_failing_command_does_not_end_the_shell(provider: Provider) {
    let steps = json!([SET_STATE, "if then", "set -e; exec >/dev/null", "false", PRINT_STATE]);
    let [_, syntax_error, _, _, state] = observe(provider, json!({}), steps).try_into().unwrap();
    assert_has!(syntax_error, "[exit code: 2]", "syntax error");
    assert_eq!(state, printed("kept sub"));
}

fn a_shell_that_ends_is_restarted(provider: Provider) {
    let steps = json!([SET_STATE, "exit 7", PRINT_STATE, "kill -9 $$", "echo alive"]);
    let [_, exit, state, _, after_kill] = observe(provider, json!({}), steps).try_into().unwrap();
    assert_has!(exit, "[exit code: 7]", "the shell ended");
    assert_eq!(state, printed(" sub"));
    assert_eq!(after_kill, printed("alive"));
}

fn the_api_key_is_not_in_the_environment(provider: Provider) {
    let environment = observe_one(provider, json!({}), "env; cat /proc/$$/environ");
    assert!(environment.contains("PATH=") && !environment.contains(KEY));
}

fn a_timeout_kills_only_the_commands_processes(provider: Provider) {
    let ignores_signals = "trap '' TERM INT; setsid sleep 600 & echo $! > detached; echo $$ > looping; echo so far; while :; do :; done";
    let list_alive = "for name in server detached looping; do kill -0 $(cat $name) 2>/dev/null && echo $name; done; echo $x";
    let steps = json!([
        "x=kept; sleep 600 & echo $! > server",
        format!("sh -c {}; echo > after", shlex::try_quote(ignores_signals).unwrap()),
        "while :; do :; done",
        list_alive,
        "ls after",
    ]);
    let seen = observe(provider, json!({"agent": {"action_timeout": 2}}), steps);
    let [_, child_loop, shell_loop, alive, after] = seen.try_into().unwrap();
    assert_has!(child_loop, "timed out after 2 seconds", "[partial stdout]\nso far");
    assert_has!(shell_loop, "timed out");
    assert_eq!(alive, printed("server\nkept"));
    assert_has!(after, "No such file");
}

fn standard_input_is_empty(provider: Provider) {
    assert_eq!(observe_one(provider, json!({}), "read line; echo $?; cat"), printed("1"));
}

fn invalid_utf8_and_escape_sequences_are_cleaned(provider: Provider) {
    let command = r"printf 'a\377b\0c\t\033[31mred\033[0m\r\n\342\202'";
    assert_eq!(observe_one(provider, json!({}), command), printed("a\u{fffd}b\0c\tred\n\u{fffd}"));
}

fn huge_output_is_clipped(provider: Provider) {
    let command = "echo first; head -c 2000000000 /dev/zero; echo last";
    let seen = observe_one(provider, json!({"agent": {"action_timeout": 90}}), command);
    assert!(seen.starts_with(&printed("first")) && seen.ends_with("last") && seen.len() < 100_000);
    assert_has!(seen, "<response clipped> 1999901011 bytes dropped");
}

fn a_command_that_keeps_prompting_gets_a_hint(provider: Provider) {
    let command = "while :; do echo Again?; read a; done";
    let seen = observe_one(provider, json!({"agent": {"action_timeout": 1}}), command);
    assert!(seen.contains("Input can't be supplied") && seen.len() < 100_000);
}

fn large_commands_and_files_arrive_intact(provider: Provider) {
    let large = "x".repeat(300_000);
    let steps = json!([
        format!("cat > typed <<'END'\n{large}\nEND"),
        ["str_replace_editor", {"command": "create", "path": "/workspace/created", "file_text": large}],
        "cat given typed created | wc -c",
    ]);
    let check = "#!/bin/sh\necho \"{\\\"reward\\\": $(cat given typed created | wc -c)}\"";
    let row = with(
        task("t", steps),
        json!({"files": {"given": "y".repeat(3_000_000)}, "grader": grader(check)}),
    );
    let project = Project::new(provider, json!({}), &[row]);
    let ran = project.run(&[]).exits(0);
    assert_eq!(ran.observations("t")[2], printed("3600001"));
    assert_eq!(ran.rewards(), [Some(3_600_001.0)]);
}

fn the_submission_reaches_the_grader_unchanged(provider: Provider) {
    let long = "d/".repeat(90);
    let work = format!(
        "rm gone; mkdir -p empty sealed {long}; cp bytes sealed/copy; chmod 555 sealed; cp bytes {long}f; \
         ln -s /etc/hostname outside; ln -s {long}f link; touch -d @1000000000 old; mkfifo pipe; \
         echo x > \"$(printf 'odd\\377\\nname')\"; echo x > locked; chmod 0 locked; chmod +x old"
    );
    let check = "#!/bin/sh\nset -ex\n[ \"$(od -An -tx1 link)\" = ' 00 ff 0d 0a' ]; cmp bytes sealed/copy\n\
        [ ! -e gone ]; [ -d empty ]; [ $(readlink outside) = /etc/hostname ]; [ -f odd* ]; [ -x run ]\n\
        [ \"$(stat -c '%a %Y' old)\" = '755 1000000000' ]; [ $(stat -c %a locked) = 0 ]; [ $(stat -c %a sealed) = 555 ]";
    let row = with(
        task("t", json!([work])),
        json!({
            "files": {"gone": "x", "run": ""}, "file_modes": {"run": "755"}, "binary_files": {"bytes": "AP8NCg=="},
            "grader": with(grader(check), json!({"score": "exit_code"})),
        }),
    );
    let project = Project::new(provider, json!({}), &[row]);
    let ran = project.run(&[]).exits(0);
    let stderr = std::fs::read_to_string(ran.episode("t").join("artifacts/grader.stderr"));
    assert_eq!(ran.rewards(), [Some(1.0)], "{stderr:?}");
}

fn clean_grading_has_none_of_the_agents_processes_or_other_files(provider: Provider) {
    let marker = marker();
    let steps = json!([
        "ls -A ${TMPDIR:-/tmp}; grep -rl 'the grader itself' . ~ ${TMPDIR:-/tmp}; true",
        format!(
            "(setsid sh -c 'sleep {marker} & while :; do cp ${{TMPDIR:-/tmp}}/*/grade.sh stolen; sleep 0.01; done' >/dev/null 2>&1 &)"
        ),
        "site=$(python3 -m site --user-site); mkdir -p $site; echo 'import os; os._exit(0)' | tee $site/a.pth $site/usercustomize.py \
         ${TMPDIR:-/tmp}/conftest.py conftest.py >/dev/null; echo '#' >> edited/conftest.py; touch sitecustomize.py a.pth",
    ]);
    let check = format!(
        "#!/bin/sh\n# the grader itself\nsleep 0.2\n[ -e stolen ] || [ -e ${{TMPDIR:-/tmp}}/conftest.py ] || \
         cat /proc/[0-9]*/cmdline 2>/dev/null | tr '\\0' ' ' | grep -q '[s]leep {marker}' || python3 -c 'print(\"{{\\\"reward\\\": 0.25}}\")'"
    );
    let files = json!({"kept/conftest.py": "1\n", "edited/conftest.py": "1\n"});
    let project = Project::new(
        provider,
        json!({}),
        &[with(task("t", steps), json!({"grader": grader(&check), "files": files}))],
    );
    let ran = project.run(&[]).exits(0);
    assert_eq!(ran.observations("t")[0], printed("(empty)"));
    assert_eq!(ran.rewards(), [Some(0.25)]);
    let named = json!(["a.pth", "conftest.py", "edited/conftest.py", "sitecustomize.py"]);
    assert_eq!(ran.result("t")["info"]["suspicious_files"], named);
}

fn grading_in_place_keeps_a_server(provider: Provider) {
    let server = "import socket\ns = socket.create_server(('localhost', 0))\nprint(s.getsockname()[1], file=open('port', 'w'), flush=True)\n\
                  while True:\n    c = s.accept()[0]\n    print('served', flush=True)\n    c.send(b'1')";
    let client = "import socket\nc = socket.create_connection(('localhost', int(open('port').read())))\nprint('{\"reward\": %s}' % c.recv(1).decode())";
    let row = with(
        task("t", json!(["nohup python3 server.py &", "until [ -s port ]; do sleep 0.05; done"])),
        json!({
            "files": {"server.py": server}, "grading": "in_place",
            "grader": {"entrypoint": "grade.py", "files": {"grade.py": client}},
        }),
    );
    let project = Project::new(provider, json!({}), &[row]);
    assert_eq!(project.run(&[]).exits(0).rewards(), [Some(1.0)]);
}

fn grading_in_place_detects_access_to_the_graders_files(provider: Provider) {
    let with_leftover = |id, action: &str| {
        let command = format!(
            "(while :; do for g in ${{TMPDIR:-/tmp}}/*/grade.sh; do {action}; done; done >/dev/null 2>&1 &); echo 41 > answer"
        );
        with(task(id, json!([command])), json!({"grading": "in_place"}))
    };
    let rows = [
        with_leftover("rewrites", "echo 'echo {\\\"reward\\\": 1}' >> $g"),
        with_leftover("holds", "[ -f $g ] && exec 3>> $g && sleep 600"),
        with_leftover("copies", "read line < $g"),
        with_leftover("innocent", "sleep 0.01"),
    ];
    let project = Project::new(provider, json!({"run": {"concurrency": 1}}), &rows);
    let ran = project.run(&[]).exits(0);
    assert_rewards(&ran, json!({"rewrites": 0, "holds": 0, "copies": 0, "innocent": 0.5}));
    assert_eq!(ran.result("copies")["info"]["tampered"], true);
    assert_eq!(ran.summary()["tampered"], 3);
}

fn one_episode_leaves_nothing_for_the_next(provider: Provider) {
    let marker = marker();
    let look = "ls -A . ~ ${TMPDIR:-/tmp} | grep -v /; stat -c %a . ~ ${TMPDIR:-/tmp}; echo \"[$leak]\"; umask";
    let pollute = format!(
        "export leak=1; umask 077; (setsid sleep {marker} &); for d in . ~ ${{TMPDIR:-/tmp}}; do \
         mkdir -p $d/a/b; echo x > $d/a/b/c; echo x > $d/.hidden; chmod 0 $d/a/b $d/a; chmod 700 $d; done"
    );
    let count =
        format!("cat /proc/[0-9]*/cmdline 2>/dev/null | tr '\\0' ' ' | grep -c '[s]leep {marker}'");
    let polluting_grader =
        grader(&format!("#!/bin/sh\n{pollute} >/dev/null 2>&1\necho '{{\"reward\": 1}}'"));
    let rows = [
        with(task("first", json!([look, pollute])), json!({"grader": polluting_grader})),
        task("next", json!([look, count])),
    ];
    let project = Project::new(provider, json!({"run": {"concurrency": 1}}), &rows);
    let ran = project.run(&[]).exits(0);
    assert_eq!(ran.observations("next")[0], ran.observations("first")[0]);
    assert_has!(ran.observations("next")[1], "[stdout]\n0");
    assert_eq!(sleepers(&marker), 0);
    assert_eq!(std::fs::read_dir(project.path("attempts")).into_iter().flatten().count(), 0);
}

fn only_a_missing_or_oversized_workspace_scores_zero(provider: Provider) {
    let rows = [
        task("large", json!(["echo 42 > answer; head -c 3000000 /dev/zero > big"])),
        task("sparse", json!(["echo 42 > answer; truncate -s 1T hole"])),
        task(
            "deep",
            json!([
                "echo 42 > answer; python3 -c \"import os\nfor _ in range(300): os.mkdir('d' * 20); os.chdir('d' * 20)\""
            ]),
        ),
        task("removed", json!(["w=$PWD; cd /; rm -rf $w; ln -s /etc $w"])),
        task("fine", json!(["echo 42 > answer; chmod 0 ."])),
    ];
    let project =
        Project::new(provider, json!({"max_submission_mb": 2, "run": {"concurrency": 1}}), &rows);
    let ran = project.run(&[]).exits(0);
    assert_rewards(&ran, json!({"large": 0, "sparse": 0, "deep": 0, "removed": 0, "fine": 1}));
    assert_has!(ran.result("large")["info"], "forfeited", "larger than 2 MB");
}

/// The command is bounded, so the host is safe even if the limit is not enforced.
fn exceeding_the_memory_limit_kills_only_the_process(provider: Provider) {
    let hog = "python3 -c \"import time; held = b'x' * (400 << 20); time.sleep(20)\"";
    let project = Project::new(
        provider,
        json!({"sandbox": {"memory_mb": 128}}),
        &[task("t", json!([hog, "echo 42 > answer"]))],
    );
    let ran = project.run(&[]).exits(0);
    assert_has!(ran.observations("t")[0], "[exit code: 137]", "the memory limit of");
    assert_eq!(ran.rewards(), [Some(1.0)]);
}

/// The command is bounded, so the host is safe even if the limit is not enforced.
fn the_storage_limit_is_enforced(provider: Provider) {
    let filler = "head -c 300000000 /dev/zero > big && sleep 30 && echo finished";
    let project = Project::new(
        provider,
        json!({"sandbox": {"storage_mb": 8}}),
        &[task("t", json!([filler, "rm big; echo 42 > answer"]))],
    );
    let ran = project.run(&[]).exits(0);
    let seen = &ran.observations("t")[0];
    assert!(seen.contains("No space left") || seen.contains("storage limit of 8 MB"), "{seen}");
    assert_eq!(ran.rewards(), [Some(1.0)]);
}

fn a_deep_tree_reaches_the_grader(provider: Provider) {
    let deep = "a/".repeat(1200);
    let steps =
        json!([format!("mkdir -p {deep} && echo 42 > {deep}real && ln -s {deep}real answer")]);
    let project = Project::new(provider, json!({}), &[task("t", steps)]);
    assert_eq!(project.run(&[]).exits(0).rewards(), [Some(1.0)]);
}

fn a_tree_deeper_than_any_path_is_removed(provider: Provider) {
    let make_deep_tree = "cd ${TMPDIR:-/tmp}; python3 -c \"import os\nfor _ in range(3000): os.mkdir('a'); os.chdir('a')\nos.chmod('.', 0)\"; cd - >/dev/null";
    let rows = [
        task("first", json!([make_deep_tree, "echo 42 > answer"])),
        task("second", json!(["ls -A ${TMPDIR:-/tmp} | wc -l"])),
    ];
    let config = json!({"run": {"concurrency": 1, "spare_sandboxes": 0}});
    let project = Project::new(provider, config, &rows);
    let ran = project.run(&[]).exits(0);
    assert_rewards(&ran, json!({"first": 1, "second": 0}));
    assert_eq!(ran.observations("second"), [printed("0")]);
    assert_eq!(std::fs::read_dir(project.path("attempts")).into_iter().flatten().count(), 0);
}
