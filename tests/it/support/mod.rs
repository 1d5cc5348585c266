pub mod account;
pub mod daemon;
pub mod model;
pub mod project;
pub mod providers;
pub mod service;

pub use model::{Model, Reply};
pub use project::{Project, RunOutput};
pub use providers::{IMAGE, Provider};
pub use serde_json::{Value, json};
pub use service::Service;

use std::time::{Duration, Instant};

/// Gives 1 for 42 in `answer`, 0.5 for 41, and 0 for anything else.
pub const GRADER: &str = r#"#!/bin/sh
case $(cat answer 2>/dev/null) in 42) r=1;; 41) r=0.5;; *) r=0;; esac
echo "{\"reward\": $r}""#;

pub fn grader(script: &str) -> Value {
    json!({"entrypoint": "grade.sh", "files": {"grade.sh": script}})
}

/// A row whose prompt makes `Model::obedient` take these steps: a string is a shell command, and
/// `[name, arguments]` any other call.
pub fn task(id: &str, steps: Value) -> Value {
    json!({"id": id, "prompt": steps.to_string(), "grader": grader(GRADER)})
}

/// `base` with `layer` merged over it.
pub fn with(base: Value, layer: Value) -> Value {
    let (Value::Object(mut base), Value::Object(layer)) = (base, layer) else {
        panic!("not objects")
    };
    unirun::internals::merge(&mut base, layer);
    base.into()
}

pub fn json_lines(text: &str) -> Vec<Value> {
    text.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

/// One field of each line.
pub fn column(lines: &[Value], key: &str) -> Value {
    lines.iter().map(|line| line[key].clone()).collect()
}

/// A file of the public test data, which is not part of the repository.
pub fn shared(name: &str) -> String {
    let dir = std::env::var("UNIRUN_SHARED").expect("set UNIRUN_SHARED to the test data directory");
    format!("{dir}/{name}")
}

/// Whether to run all the public tasks that a test knows, in place of the sample that CI runs.
pub fn wants_all_instances() -> bool {
    std::env::var_os("UNIRUN_ALL_INSTANCES").is_some()
}

/// The records of a file in the public test data.
pub fn public_records(name: &str) -> Vec<Value> {
    let path = shared(&format!("data/{name}.jsonl.gz"));
    let rows = unirun::internals::open_dataset(path.as_ref()).unwrap();
    rows.map(|row| row.unwrap().body.parse().unwrap()).collect()
}

/// A file of the repository.
pub fn bundled(name: &str) -> String {
    std::path::absolute(name).unwrap().display().to_string()
}

/// Polls until the condition holds, and fails the test after 90 seconds.
pub fn eventually(what: &str, mut holds: impl FnMut() -> bool) {
    let deadline = Instant::now() + Duration::from_secs(90);
    while !holds() {
        assert!(Instant::now() < deadline, "gave up waiting until {what}");
        std::thread::sleep(Duration::from_millis(20));
    }
}

/// A unique duration for `sleep`, by which `sleepers` finds the process.
pub fn marker() -> String {
    format!("600.{}", uuid::Uuid::new_v4().as_u128() % 1_000_000_000_000)
}

/// How many processes on this machine run `sleep` with the marker.
pub fn sleepers(marker: &str) -> usize {
    let lines = std::fs::read_dir("/proc")
        .unwrap()
        .flatten()
        .filter_map(|entry| std::fs::read(entry.path().join("cmdline")).ok());
    lines.filter(|line| *line == format!("sleep\0{marker}\0").into_bytes()).count()
}

macro_rules! assert_has {
    ($text:expr, $($part:expr),+ $(,)?) => {{
        let text = $text.to_string();
        $(assert!(text.contains(&*$part), "{:?} is not in:\n{}", $part, unirun::internals::excerpt(&text, 3000));)+
    }};
}

/// Generates a test for each listed provider from each function that takes a `Provider`.
macro_rules! on_providers {
    ([$($provider:ident),+] $tests:tt) => { $(on_providers!(@module $provider $tests);)+ };
    (@module local $tests:tt) => { on_providers!(@tests local Local [] $tests); };
    (@module native $tests:tt) => { on_providers!(@tests native Native [] $tests); };
    (@module native_image $tests:tt) => {
        on_providers!(@tests native_image NativeImage [ignore = "needs the test images"] $tests);
    };
    (@module docker $tests:tt) => { on_providers!(@tests docker Docker [ignore = "needs Docker"] $tests); };
    (@module docker_writable $tests:tt) => {
        on_providers!(@tests docker_writable DockerWritable [ignore = "needs Docker"] $tests);
    };
    (@module kubernetes $tests:tt) => {
        on_providers!(@tests kubernetes Kubernetes [ignore = "needs the test cluster"] $tests);
    };
    (@module kubernetes_writable $tests:tt) => {
        on_providers!(@tests kubernetes_writable KubernetesWritable [ignore = "needs the test cluster"] $tests);
    };
    (@tests $module:ident $variant:ident $attribute:tt { $($test:ident),+ $(,)? }) => {
        mod $module { $(on_providers!(@test $variant $attribute $test);)+ }
    };
    (@test $variant:ident [$($attribute:meta)?] $test:ident) => {
        #[test]
        $(#[$attribute])?
        fn $test() {
            let provider = $crate::support::Provider::$variant;
            provider.require();
            super::$test(provider);
        }
    };
}
