//! The cache, failures, isolation and the network of builds.

use super::*;
use crate::support::project::printed;
use rustix::process::{Pid, Signal, kill_process};
use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

/// A task that runs `command` in the image that `lines` make of `BASE`.
fn row(id: &str, lines: &str, command: &str) -> Value {
    let dockerfile = json!({"text": format!("FROM {BASE}\n{lines}")});
    with(task(id, json!([command])), json!({"sandbox": {"dockerfile": dockerfile}}))
}

fn build_error(lines: &str, sandbox: Value) -> (Project, String) {
    let project = project_on("native", sandbox, &[row("t", lines, "true")]);
    let ran = run(&project, &[]).exits(3);
    assert_eq!(ran.reward("t"), None);
    let error = ran.result("t")["error"]["message"].as_str().unwrap().to_string();
    (project, error)
}

fn store_has(project: &Project, pattern: &str) -> bool {
    let mut paths = glob::glob(project.image_store.join(pattern).to_str().unwrap()).unwrap();
    paths.any(|path| path.is_ok())
}

const RANDOM: &str = "RUN sleep 0.3; cat /proc/sys/kernel/random/uuid >";

#[test]
#[ignore = "needs Docker"]
fn concurrent_builds_take_their_common_steps_once() {
    let rows =
        ["a", "b", "c"].map(|id| row(id, &format!("{RANDOM} /id\nRUN touch /{id}"), "cat /id"));
    let project = project_on("native", json!({}), &rows);
    let ran = run(&project, &[]).exits(0);
    assert_has!(ran.observations("a")[0], "[exit code: 0]");
    assert_eq!(
        ["b", "c"].map(|id| ran.observations(id)),
        ["a", "a"].map(|id| ran.observations(id))
    );
}

#[test]
#[ignore = "needs Docker"]
fn a_changed_file_repeats_only_the_steps_from_its_copy_on() {
    let commands = json!(["cat /first", "cat /second", "cat /late"]);
    let project = project_on("native", json!({}), &[task("t", commands)]);
    let lines = format!("COPY early /\n{RANDOM} /first\nCOPY late /\n{RANDOM} /second");
    project.write("image/Dockerfile", format!("FROM {BASE}\n{lines}"));
    project.write("image/early", "1");
    project.write("image/late", "1");
    let before = run(&project, &[]).exits(0).observations("t");
    assert!(!run(&project, &[]).exits(0).stderr.contains("building"));

    project.write("image/late", "2");
    let after = run(&project, &[]).exits(0).observations("t");
    assert_eq!((&after[0], &after[2]), (&before[0], &printed("2")));
    assert_ne!(after[1], before[1]);
}

#[test]
#[ignore = "needs Docker"]
fn a_failed_step_is_named_with_its_output_and_is_not_stored() {
    let (project, error) = build_error("\nRUN touch /a; echo out; echo why >&2; exit 7", json!({}));
    assert_has!(error, "line 3 (`RUN touch /a;", "exited with 7\nout\nwhy");
    assert!(
        stored(&project, "unirun-step:").is_empty() && stored(&project, "unirun-build:").is_empty()
    );
    assert!(!store_has(&project, "**/upper"));
}

#[test]
#[ignore = "needs Docker"]
fn an_interrupted_build_leaves_no_process_and_no_files() {
    let marker = format!("sleep 600.{}", std::process::id());
    let lines = format!("RUN touch /started; {marker}");
    let project = project_on("native", json!({}), &[row("t", &lines, "true")]);
    let model = Model::obedient();
    let runner = project.run_command(Some(&model), &[]).spawn().unwrap();
    eventually("the step runs", || store_has(&project, "**/upper/started"));
    kill_process(Pid::from_child(&runner), Signal::INT).unwrap();
    project.ran(runner.wait_with_output().unwrap()).exits(130);

    let pgrep = || std::process::Command::new("pgrep").args(["-f", &marker]).output().unwrap();
    eventually("the command has ended", || pgrep().stdout.is_empty());
    assert!(!store_has(&project, "**/started"));
}

#[test]
#[ignore = "needs Docker"]
fn a_slow_build_times_out_with_its_output() {
    let (_project, error) = build_error("RUN echo started; sleep 60", json!({"build_timeout": 2}));
    assert_has!(error, "`sandbox.build_timeout`)\nstarted");
}

#[test]
#[ignore = "needs Docker"]
fn a_missing_source_is_named() {
    let (_project, error) = build_error("COPY absent /", json!({}));
    assert_has!(error, "line 2 (`COPY absent /`)", "\"/absent\" is not in the build context");
}

#[test]
#[ignore = "needs Docker"]
fn a_build_sees_nothing_of_the_task_and_has_its_own_limits() {
    let shared = tempfile::tempdir().unwrap();
    let mounts = json!([{"source": shared.path(), "target": "/mounted"}]);
    let sandbox = json!({"env": {"SECRET": "x"}, "mounts": mounts, "memory_mb": 32, "pids": 16});
    let lines = "RUN echo $SECRET $(ls /) > /seen\n\
        RUN dd if=/dev/zero of=/dev/null bs=100M count=1 && for i in $(seq 30); do sleep 9 & done";
    let project = project_on("native", sandbox, &[row("t", lines, "cat /seen")]);
    let ran = run(&project, &[]).exits(0);
    assert_eq!(ran.observations("t"), [printed("bin dev etc proc sys")]);
}

#[test]
#[ignore = "needs Docker"]
fn links_in_the_context_and_the_image_never_reach_the_host() {
    let project = project_on("native", json!({}), &[task("t", json!(["find /tmp -name planted"]))]);
    let outside = project.path("outside");
    project.write("outside/secret", "secret");
    project.write("image/planted", "");
    std::os::unix::fs::symlink(outside.join("secret"), project.path("image/link")).unwrap();

    project.write("image/Dockerfile", format!("FROM {BASE}\nCOPY link /"));
    assert_has!(run(&project, &[]).exits(3).result("t")["error"], "is not in the build context");

    let lines = format!("RUN ln -s {} /out\nCOPY planted /out/", outside.display());
    project.write("image/Dockerfile", format!("FROM {BASE}\n{lines}"));
    run(&project, &[]).exits(0);
    assert!(!outside.join("planted").exists());
}

#[test]
#[ignore = "needs Docker"]
fn too_many_layers_are_refused() {
    let lines: String = (0..150).map(|index| format!("WORKDIR /{index}\n")).collect();
    assert_has!(build_error(&lines, json!({})).1, "line 151 (`WORKDIR /149`)", "the limit is 150");
}

/// Serves `42` on loopback. `/away` redirects to another loopback address. Returns the URL and the
/// number of requests.
fn serve() -> (String, Arc<AtomicUsize>) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let port = listener.local_addr().unwrap().port();
    let requests = Arc::new(AtomicUsize::new(0));
    let counter = requests.clone();
    std::thread::spawn(move || {
        for mut stream in listener.incoming().flatten() {
            counter.fetch_add(1, SeqCst);
            let lines = BufReader::new(&stream).lines().map_while(Result::ok);
            let head: String = lines.take_while(|line| !line.is_empty()).collect();
            let status = if head.starts_with("GET /away") {
                format!("302 Found\r\nLocation: http://127.0.0.2:{port}/file")
            } else {
                "200 OK".into()
            };
            let _ = write!(stream, "HTTP/1.1 {status}\r\nContent-Length: 2\r\n\r\n42");
        }
    });
    (format!("http://127.0.0.1:{port}"), requests)
}

fn with_loopback() -> Value {
    json!({"build_network": true, "allow_private": ["127.0.0.1"]})
}

#[test]
#[ignore = "needs Docker"]
fn a_url_is_added_if_its_checksum_matches() {
    let (url, _) = serve();
    let sha256 = "73475cb40a568e8da8a045ced110137e159f890ac4da883b6b17dc651b3a8049";
    let add = |sha256: &str| format!("ADD --checksum=sha256:{sha256} {url}/a/file?x=1 /in/");
    let rows = [
        row("good", &add(sha256), "stat -c %a /in/file; cat /in/file"),
        row("bad", &add("00"), ""),
    ];
    let project = project_on("native", with_loopback(), &rows);
    let ran = run(&project, &[]).exits(3);
    assert_eq!(ran.observations("good"), [printed("600\n42")]);
    assert_has!(ran.result("bad")["error"], "does not match --checksum", sha256);
}

#[test]
#[ignore = "needs Docker"]
fn a_url_obeys_the_network_rules() {
    let (url, requests) = serve();
    let add = format!("ADD {url}/file /");
    assert_has!(build_error(&add, json!({})).1, "`sandbox.build_network`");
    assert_has!(build_error(&add, json!({"build_network": true})).1, "`sandbox.allow_private`");
    assert_eq!(requests.load(SeqCst), 0);
    let (_project, error) = build_error(&format!("ADD {url}/away /"), with_loopback());
    assert_has!(error, "127.0.0.2 has a private address");
}
