//! `exec` and files.

use super::*;

on_providers!([local, native, docker] { exec_takes_a_directory_variables_and_input, files_are_raw_bytes });

mod isolated {
    use super::*;

    on_providers!([native, native_image, docker, docker_writable] {
        nothing_reveals_the_grader_or_the_solution,
    });
}

mod other_images {
    use super::*;

    on_providers!([native_image, docker_writable] {
        exec_works_in_an_image_without_bash,
        files_are_written_with_the_rights_of_the_agent,
    });
}

fn exec_takes_a_directory_variables_and_input(provider: Provider) {
    let (service, _project) = serve(provider, json!({}), &[]);
    let session = Session::open(&service, "t");
    let exec = |request| session.post("exec", request).json();
    session.exec("mkdir sub");
    let command = "basename $PWD; echo $A >&2; cat; exit 3";
    assert_eq!(
        exec(json!({"command": command, "cwd": "sub", "env": {"A": "a b"}, "stdin": "é"})),
        json!({"exit_code": 3, "stdout": "sub\né", "stderr": "a b\n", "timed_out": false, "truncated": false})
    );
    assert_eq!(exec(json!({"command": ["echo", "$A;", "*"]}))["stdout"], "$A; *\n");
    assert_eq!(exec(json!({"command": ["no-such-program"]}))["exit_code"], 127);
    assert_eq!(exec(json!({"command": "true", "cwd": "missing"}))["exit_code"], 127);
    assert_eq!(exec(json!({"command": "echo \0"}))["exit_code"], 126);
    assert_eq!(exec(json!({"command": "sleep 600", "timeout": 0.1}))["timed_out"], true);
    assert_eq!(session.exec("head -c 9000000 /dev/zero | tr '\\0' a")["truncated"], true);
    session.exec(SOLVE);
    assert_eq!(session.grade()["reward"], 1.0);
}

fn files_are_raw_bytes(provider: Provider) {
    let (service, _project) = serve(provider, json!({}), &[]);
    let session = Session::open(&service, "t");
    let content: Vec<u8> = (0..=255).cycle().take(3 << 20).collect();
    session.put("new/dir/a%20%C3%A9%3F", content.clone()).has_status(204);
    assert_eq!(session.exec("ls new/dir")["stdout"], "a é?\n");
    assert!(session.get("%2Fworkspace/new/dir/a%20%C3%A9%3F").bytes() == content);
    session.get("missing").fails(404, "no_file");
    session.get("new").fails(409, "refused");
    session.put("new", "text").fails(409, "refused");
    session.get("%FF").fails(400, "bad_request");
    session.exec("mkfifo pipe; truncate -s 33M large");
    session.get("pipe").fails(409, "refused");
    session.get("large").fails(413, "too_large");
    session.exec("rm pipe large");
    session.put("answer", "42").has_status(204);
    assert_eq!(session.grade()["reward"], 1.0);
}

fn nothing_reveals_the_grader_or_the_solution(provider: Provider) {
    let secret = format!("secret-{}", marker());
    let row = json!({
        "id": "t", "prompt": "Write 42.", "metadata": {"note": secret, "level": "easy"},
        "grader": grader(&format!("{GRADER}\n# {secret}")),
        "solution": {"command": format!("{SOLVE} # {secret}")},
    });
    let project = Project::new(provider, json!({}), &[row]);
    let service = Service::start(&project, &[]);
    // Its zero is checked with the solution, in a sandbox that the next session may get.
    assert_eq!(Session::open(&service, "t").grade()["reward"], 0.0);

    let session = Session::open(&service, "t");
    let search = "grep -rsh 'secret-60[0]' /workspace /tmp /var/tmp /dev/shm /root /home /run /proc/*/environ";
    let mut seen = vec![session.opened.clone(), session.exec(search), session.shell(search)];
    seen.push(service.request("GET /v1/tasks", "").json());
    assert!(!json!(seen).to_string().contains(&secret), "{seen:?}");
    session.get("answer").fails(404, "no_file");
    let rows = project.path("rows.jsonl").display().to_string();
    session.exec(&format!("ln -s {rows} link"));
    for path in
        ["link".into(), rows.replace('/', "%2F"), format!("../..{rows}").replace('/', "%2F")]
    {
        session.get(&path).fails(404, "no_file");
    }
    for path in ["%2Fproc/1/mem", "%2Fproc/self/environ", "%2Fproc/self/fd/0"] {
        session.get(path).fails(409, "refused");
    }
}

fn exec_works_in_an_image_without_bash(provider: Provider) {
    let (service, _project) =
        serve(provider, json!({"sandbox": {"image": "unirun-test:busybox"}}), &[]);
    let session = Session::open(&service, "t");
    assert_eq!(session.exec(SOLVE)["exit_code"], 0);
    assert_eq!(session.grade()["reward"], 1.0);
}

fn files_are_written_with_the_rights_of_the_agent(provider: Provider) {
    let (service, _project) =
        serve(provider, json!({"sandbox": {"image": "unirun-test:user"}}), &[]);
    let session = Session::open(&service, "t");
    session.put("%2Fetc/passwd", "").fails(409, "refused");
    session.put("%2Fetc/new/file", "").fails(409, "refused");
    session.get("%2Fetc/shadow").fails(409, "refused");
    session.put("new/file", "").has_status(204);
    assert_eq!(session.exec("stat -c %u new new/file")["stdout"], "1234\n1234\n");
}
