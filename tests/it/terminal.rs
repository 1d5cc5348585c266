//! The `terminal` tool.

use crate::support::*;

on_providers!([local, native, native_image, docker, docker_writable, kubernetes] {
    an_interactive_program_gets_a_terminal_and_its_keys,
    a_foreground_job_keeps_the_terminal_after_a_suspension,
});

mod reuse {
    use super::*;

    on_providers!([local, native, docker] {
        no_process_or_terminal_outlives_its_episode,
    });
}

mod images {
    use super::*;

    on_providers!([native_image, docker] {
        an_image_with_no_bash_has_a_terminal,
        the_terminal_belongs_to_the_images_user,
    });
}

mod isolated {
    use super::*;

    on_providers!([native, docker] {
        a_foreground_server_is_there_for_a_grader_in_place,
        an_idle_shell_is_gone_before_grading_in_place,
        killing_every_process_is_no_error,
    });
}

/// A step that types, and waits until the screen shows `until`.
fn keys(keystrokes: &str, until: &str) -> Value {
    json!(["terminal", {"keystrokes": keystrokes, "until": until, "duration": 60}])
}

/// A step that runs a command, and waits until it has printed `<name>`.
fn line(command: &str, name: &str) -> Value {
    keys(&format!("{command}; printf '<%s>\\n' {name}\n"), &format!("<{name}>"))
}

fn press(key: &str) -> Value {
    json!(["terminal", {"keystrokes": key, "duration": 0.2}])
}

fn project(provider: Provider, config: Value, rows: &[Value]) -> Project {
    let tools = json!([{"name": "terminal", "env_vars": {"PS1": "$ "}}, "submit"]);
    Project::new(provider, with(json!({"agent": {"tools": tools}}), config), rows)
}

/// Runs one episode, and returns its reward and its observations.
fn run(provider: Provider, config: Value, steps: Value) -> (Option<f64>, Vec<String>) {
    let project = project(provider, config, &[task("t", steps)]);
    let ran = project.run(&[]).exits(0);
    (ran.reward("t"), ran.observations("t"))
}

fn an_interactive_program_gets_a_terminal_and_its_keys(provider: Provider) {
    let steps = json!([
        line("stty size </dev/tty; echo $TERM", "size"),
        keys("python3 -q\n", ">>>"),
        keys("import time; print(6 * 7000); time.sleep(600)\n", "42000"),
        keys("C-c", "KeyboardInterrupt"),
        keys("open('answer', 'w').write('42') * 1111\n", "2222"),
    ]);
    let (reward, seen) = run(provider, json!({}), steps);
    assert_has!(seen[0], "[new output]\n", "\n40 160\nxterm-256color\n");
    assert_has!(seen[3], "KeyboardInterrupt");
    assert_eq!(reward, Some(1.0));
}

#[test]
fn a_full_screen_program_is_shown_as_its_screen() {
    let program = "import curses
def main(screen):
    screen.addstr(2, 4, 'press a key')
    key = screen.getch()
    screen.addstr(2, 4, 'it was up  ' if key == curses.KEY_UP else 'it was other')
    screen.getch()
curses.wrapper(main)";
    let steps = json!([keys("python3 menu.py\n", "press a key"), keys("Up", "it was")]);
    let row = with(task("t", steps), json!({"files": {"menu.py": program}}));
    let project = project(Provider::Local, json!({}), &[row]);
    let seen = project.run(&[]).exits(0).observations("t");
    assert_eq!(seen[1], "[screen, with the cursor in row 3, column 16]\n\n\n    it was up");
}

#[test]
fn a_program_that_asks_for_the_cursors_position_is_answered() {
    let ask = r"printf '\033[5;7H\033[6n'; read -rsd R place; echo at ${place#*[}";
    let (_, seen) = run(Provider::Local, json!({}), json!([line(ask, "asked")]));
    assert_has!(seen[0], "at 5;7");
}

#[test]
fn long_output_keeps_its_start_and_its_end() {
    let (_, seen) = run(Provider::Local, json!({}), json!([line("seq 20000", "done")]));
    assert_has!(seen[0], "\n1\n2\n3\n", "bytes dropped", "\n19999\n20000\n<done>");
    assert!(seen[0].len() < 31_000);
}

#[test]
fn random_output_and_an_endless_control_string_are_no_error() {
    let noise = "python3 -c 'import os, random; os.write(1, random.Random(1).randbytes(200000))'";
    let endless = r"printf '\033]0;'; head -c 3000000 /dev/zero | tr '\0' x; printf '\a\033c'";
    let steps = json!([line(&format!("{noise}; {endless}; echo 42 > answer"), "done")]);
    assert_eq!(run(Provider::Local, json!({}), steps).0, Some(1.0));
}

#[test]
fn a_long_input_arrives_whole() {
    let text = format!("{}\n", "x".repeat(99)).repeat(4000);
    let steps = json!([
        keys("stty -echo; printf '<%s>\\n' ready; wc -c\n", "<ready>"),
        press(&text),
        keys("C-d", "400000"),
    ]);
    assert_has!(run(Provider::Local, json!({}), steps).1[2], "400000");
}

#[test]
fn input_that_no_program_reads_is_dropped() {
    let steps = json!([
        keys("stty raw -echo; printf '<%s>\\n' ready; sleep 600\n", "<ready>"),
        press(&"x".repeat(400_000)),
    ]);
    assert_has!(run(Provider::Local, json!({}), steps).1[1], "their end was dropped");
}

#[test]
fn a_shell_that_exits_is_replaced() {
    let steps = json!([keys("exit 7\n", "never shown"), line("echo 42 > answer", "done")]);
    let (reward, seen) = run(Provider::Local, json!({}), steps);
    assert_has!(seen[0], "[the shell exited with 7;");
    assert_eq!(reward, Some(1.0));
}

#[test]
fn waiting_uses_up_the_agents_time() {
    let steps = json!([["terminal", {"duration": 1e300}]]);
    let project = project(Provider::Local, json!({"timeout": 2}), &[task("t", steps)]);
    assert_eq!(project.run(&[]).exits(0).result("t")["stop_reason"], "timeout");
}

#[test]
fn a_size_out_of_range_is_rejected() {
    let config = json!({"agent": {"tools": [{"name": "terminal", "width": 100000}]}});
    let ran = project(Provider::Local, config, &[task("t", json!([]))]).run(&[]).exits(2);
    assert_has!(ran.stderr, "width", "must be from 10 to 500");
}

/// The job computes during each model call, so it is suspended. It can read its line only if it is
/// still in the foreground.
fn a_foreground_job_keeps_the_terminal_after_a_suspension(provider: Provider) {
    let job = "python3 -c 'import select; print(11 * 11)\nwhile not select.select([0], [], [], 0)[0]: pass\n\
               open(\"answer\", \"w\").write(input()); print(22 * 22)'\n";
    let mut steps = vec![keys("sh -c 'echo $((9 * 9)); exec sleep 600'\n", "81")];
    steps.extend([keys("C-z", "Stopped"), keys(job, "121")]);
    steps.extend(std::iter::repeat_n(json!(["terminal", {"duration": 0}]), 6));
    steps.extend([keys("42\n", "484"), line("clear; jobs", "listed")]);
    let project = project(provider, json!({"timeout": 60}), &[task("t", steps.into())]);
    let model = Model::new(|request| request.obey().after(0.4));
    let ran = project.run_with(&model, &[]).exits(0);
    assert_eq!(ran.reward("t"), Some(1.0), "{:#?}", ran.observations("t"));
    assert_has!(ran.observations("t").last().unwrap(), "Stopped");
}

fn no_process_or_terminal_outlives_its_episode(provider: Provider) {
    let marker = marker();
    let start = format!("nohup sleep {marker} >/dev/null 2>&1 & tty");
    let rows = ["a", "b"].map(|id| task(id, json!([line(&start, "started")])));
    let project = project(provider, json!({}), &rows);
    let ran = project.run(&["--concurrency=1"]).exits(0);
    assert_eq!(sleepers(&marker), 0);
    if provider != Provider::Local {
        assert_has!(ran.observations("b")[0], "/dev/pts/0\n");
    }
}

fn an_image_with_no_bash_has_a_terminal(provider: Provider) {
    let config = json!({"sandbox": {"image": "unirun-test:busybox"}});
    assert_eq!(run(provider, config, json!([line("echo 42 > answer", "done")])).0, Some(1.0));
}

fn the_terminal_belongs_to_the_images_user(provider: Provider) {
    let config = json!({"sandbox": {"image": "unirun-test:user"}});
    let (_, seen) = run(provider, config, json!([line("id -un; stat -c %U $(tty)", "done")]));
    assert_has!(seen[0], "\nworker\nworker\n");
}

fn run_in_place(provider: Provider, steps: Value, script: &str) -> Value {
    let grader = json!({"command": ["sh", "-c", script], "score": "exit_code"});
    let row = json!({"id": "t", "prompt": steps.to_string(), "grader": grader});
    project(provider, json!({"grading": "in_place"}), &[row]).run(&[]).exits(0).result("t")
}

/// The server prints more for each request than a terminal that nobody reads would hold.
fn a_foreground_server_is_there_for_a_grader_in_place(provider: Provider) {
    let serve = "mkfifo ask told; sh -c 'echo $((9 * 9)); \
                 while read n < ask; do seq 100000; echo $n > told; done'\n";
    let check = "echo 42 > ask && [ $(cat told) = 42 ]";
    let result = run_in_place(provider, json!([keys(serve, "81")]), check);
    assert_eq!(result["reward"], 1.0, "{result}");
}

fn an_idle_shell_is_gone_before_grading_in_place(provider: Provider) {
    let steps = json!([line("trap 'touch trapped' EXIT HUP; echo $$ > pid", "done")]);
    let check = "[ -s pid ] && [ ! -e /proc/$(cat pid) ] && [ ! -e trapped ]";
    assert_eq!(run_in_place(provider, steps, check)["reward"], 1.0);
}

fn killing_every_process_is_no_error(provider: Provider) {
    let kill = provider.only_if_isolated("kill -9 -1 1; kill -9 $$") + "\n";
    let steps = json!([keys(&kill, "never shown"), line("echo 42 > answer", "done")]);
    let (reward, seen) = run(provider, json!({}), steps);
    assert_has!(seen[0], "[the shell exited with 137;");
    assert_eq!(reward, Some(1.0));
}
