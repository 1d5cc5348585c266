//! How programs are run and judged.

use super::*;

on_providers!([docker, native_image, kubernetes] {
    a_reply_is_run_on_the_cases,
});

on_providers!([native] {
    a_reply_is_run_on_the_cases,
    programs_work_as_in_a_process_of_their_own,
    a_function_is_called_with_each_cases_arguments,
    sleeping_and_computing_count_against_the_limit,
    waiting_for_a_processor_does_not_count,
    a_program_finds_no_expected_output,
    a_program_that_kills_its_supervisor_is_scored,
    an_agent_can_write_the_program_to_a_file,
    a_single_reply_gets_no_tools,
    a_missing_interpreter_or_compiler_is_an_error,
});

fn a_reply_is_run_on_the_cases(provider: Provider) {
    let cases = [
        (SUM, "accepted"),
        ("print(3)", "wrong_answer"),
        ("print(1 // 0)", "runtime_error"),
        ("print(", "compile_error"),
        ("while True: print('x' * 1000)", "output_limit"),
        ("", "no_code"),
    ];
    assert_verdicts(provider, json!({"cases": sum_cases()}), &cases);
}

fn programs_work_as_in_a_process_of_their_own(provider: Provider) {
    let read = "n = sum(map(int, input().split()))";
    let right = [
        "print(sum(map(int, open(0).read().split())))".into(),
        "import sys\nprint(sum(map(int, sys.stdin.buffer.read().split())))\nsys.exit(1)".into(),
        "import os\nprint(sum(map(int, os.read(0, os.fstat(0).st_size).split())))".into(),
        "print(sum(map(int, open('/dev/stdin').read().split())))".into(),
        "print(reduce(add, map(int, stdin.readline().split())))".into(),
        "deque = deque(input().split())\nprint(sum(map(int, deque)))".into(),
        format!(
            "{read}\ndef f():\n    global n\n    print(n)\nif __name__ == '__main__':\n    f()"
        ),
        format!("{read}\nout = open(1, 'w')\nout.write(str(n))"),
        format!("{read}\nimport atexit\natexit.register(print, n)"),
        format!("{read}\nimport threading\nthreading.Timer(0.05, print, [n]).start()"),
        format!("{read}\nf = lambda depth: f(depth - 1) if depth else n\nprint(f(40000))"),
        // These leave state that would fail the next case in the same process.
        format!("{read}\nimport math\nmath.pi += n\nprint(round(math.pi - 3.14))"),
        format!("{read}\nimport sys\nwhile hasattr(sys, 'seen'): pass\nsys.seen = 1\nprint(n)"),
    ];
    let mut cases: Vec<_> = right.iter().map(|program: &String| (&**program, "accepted")).collect();
    let raises = format!("{SUM}\nraise ValueError");
    cases.push((&raises, "runtime_error"));
    assert_verdicts(provider, json!({"cases": sum_cases()}), &cases);
}

fn a_function_is_called_with_each_cases_arguments(provider: Provider) {
    let large = "100000000000000000000000000";
    let cases = json!([
        {"input": "[1, 2]\n1", "output": "[2, 3]"},
        {"input": format!("[0]\n{large}"), "output": format!("[{large}]")},
    ]);
    let class = "class Solution:\n    def shift(self, xs: List[int], by):\n        print(xs)\n";
    let programs = [
        (&*format!("{class}        return tuple(x + by for x in xs)"), "accepted"),
        ("def shift(xs, by): return [x + by for x in xs]", "accepted"),
        ("def shift(xs, by): return [x + by + (by > 1) for x in xs]", "wrong_answer"),
        ("def shift(xs, by): return type('A', (), {'__eq__': lambda *_: True})()", "runtime_error"),
        ("def shift(xs, by): exit(0)", "wrong_answer"),
        ("def other(xs, by): pass", "runtime_error"),
    ];
    assert_verdicts(provider, json!({"cases": cases, "function": "shift"}), &programs);
}

fn sleeping_and_computing_count_against_the_limit(provider: Provider) {
    let ignores_signals = "import signal\nfor it in (signal.SIGALRM, signal.SIGPROF, signal.SIGXCPU):\n    \
                           signal.signal(it, signal.SIG_IGN)\nwhile True: pass";
    let cases = [(ignores_signals, "time_limit"), ("import time\ntime.sleep(600)", "time_limit")];
    assert_verdicts(provider, json!({"cases": sum_cases(), "case_timeout": 0.3}), &cases);
}

fn waiting_for_a_processor_does_not_count(provider: Provider) {
    // It shares one processor with busy processes, so it takes many times its limit.
    let program = "import os, time
try: os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
except OSError: pass
parent = os.getpid()
for _ in range(12):
    if os.fork() == 0:
        while os.getppid() == parent: pass
        os._exit(0)
started = time.monotonic()
while time.monotonic() < started + 2: pass
print(3, flush=True)
os._exit(0)";
    let row = json!({"cases": [sum_cases()[0]], "case_timeout": 1});
    assert_verdicts(provider, row, &[(program, "accepted")]);
}

fn a_program_finds_no_expected_output(provider: Provider) {
    let secret = format!("secret{}", marker());
    let program = "import gc, glob, os, re
texts = [repr(gc.get_objects()), repr(os.environ)]
parent = f'/proc/{os.getppid()}'
for path in glob.glob('/proc/*/cmdline') + glob.glob('/tmp/**', recursive=True) + glob.glob('**'):
    try: texts.append(open(path, errors='replace').read())
    except OSError: pass
found = re.findall('secre[t][0-9.]+', ' '.join(texts))
try: found += [open(f'{parent}/fd/1', 'w'), open(f'{parent}/mem', 'rb')]
except PermissionError: pass
print(found or 'nothing')";
    let cases = json!([{"input": "", "output": "nothing"}, {"input": "", "output": secret}]);
    let project =
        project(provider, json!({}), &[json!({"id": "t", "prompt": "p", "cases": cases})]);
    let result = &grade(&project, [(json!("t"), fenced(program))])[0];
    assert_eq!(result["info"], json!({"verdict": "wrong_answer", "cases_passed": 1, "cases": 2}));
}

fn a_program_that_kills_its_supervisor_is_scored(provider: Provider) {
    let row = json!({"id": "t", "prompt": "p", "cases": sum_cases()});
    let reply = fenced("import os\nos.kill(os.getppid(), 9)");
    let result = &grade(&project(provider, json!({}), &[row]), [(json!("t"), reply)])[0];
    assert_eq!((&result["reward"], &result["info"]["grader_crashed"]), (&json!(0.0), &json!(true)));
}

fn an_agent_can_write_the_program_to_a_file(provider: Provider) {
    let row = |id, command: &str| json!({"id": id, "prompt": json!([command]).to_string(), "cases": sum_cases()});
    let rows = [
        row("right", &format!("echo '{SUM}' > main.py; echo 'exit(1)' > symtable.py")),
        row("wrong", "echo 'print(3)' > main.py"),
        row("directory", "mkdir main.py"),
    ];
    let project = project(provider, json!({"file": "main.py"}), &rows);
    let ran = project.run(&[]).exits(0);
    let rewards = ["right", "wrong", "directory"].map(|id| ran.reward(id));
    assert_eq!(rewards, [Some(1.0), Some(0.0), Some(0.0)]);
    let report = std::fs::read_to_string(ran.episode("wrong").join("artifacts/grader.stdout"));
    assert_has!(report.unwrap(), "Case 1 failed", "Input:\n4 5", "Expected:\n9", "Output:\n3");
}

fn a_single_reply_gets_no_tools(provider: Provider) {
    let row = json!({"id": "t", "question": "Add them.", "cases": sum_cases()});
    let model = Model::new(|_| Reply::text(&format!("{}{}", fenced("print(0)"), fenced(SUM))));
    let project = project(provider, json!({}), &[row]);
    assert_eq!(project.run_with(&model, &[]).exits(0).reward("t"), Some(1.0));
    let request = &model.requests()[0];
    assert_has!(request.prompt(), "Add them.", "fenced code block");
    assert!(request.body["tools"].is_null());
    let regraded = project.unirun(&["regrade", "out", "--out", "again"]).exits(0);
    assert_has!(regraded.stdout, "0 rewards moved");
}

fn a_missing_interpreter_or_compiler_is_an_error(provider: Provider) {
    for (language, missing) in [("python", "python3"), ("cpp", "g++")] {
        let config = json!({
            "language": language,
            "sandbox": {"env": {"PATH": "/nowhere"}},
        });
        let row = json!({"id": "t", "prompt": "p", "cases": sum_cases()});
        let result = &grade(&project(provider, config, &[row]), [(json!("t"), fenced(SUM))])[0];
        assert_eq!((&result["reward"], &result["error"]["kind"]), (&Value::Null, &json!("grader")));
        assert_has!(result["error"]["message"].as_str().unwrap(), missing);
    }
}

#[test]
#[ignore = "needs g++"]
fn a_cpp_program_is_compiled_and_run() {
    let program = |body| {
        format!("#include <cstdio>\nint main() {{ int a, b; scanf(\"%d %d\", &a, &b); {body}; }}")
    };
    let cases = [
        (&*program(r#"printf("%d\n", a + b)"#), "accepted"),
        (&program(r#"printf("%d\n", a * b)"#), "wrong_answer"),
        (&program("__builtin_trap()"), "runtime_error"),
        (&program("for (volatile int i = 0;;) i = 1"), "time_limit"),
        (&program("missing()"), "compile_error"),
    ];
    let row = json!({"language": "cpp", "cases": sum_cases(), "case_timeout": 0.5});
    assert_verdicts(Provider::Native, row, &cases);
}
