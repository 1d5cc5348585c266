//! Process handles and concurrent requests, through the library.

use crate::support::providers::kubeconfig;
use crate::support::*;
use std::path::Path;
use std::time::Duration;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWriteExt};
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;
use unirun::files::{Destination, MemorySink, Selection};
use unirun::internals::Pool;
use unirun::sandbox::{
    Entry, Exec, ExecLimits, Files, Found, Host, Process, ProcessSpec, ReadOnly, Sandbox,
    SandboxConfig, SandboxError,
};

on_providers!([local, native, docker, kubernetes] {
    a_process_streams_input_and_both_outputs,
    large_streams_arrive_intact,
    unread_output_blocks_only_its_process,
    unread_input_blocks_the_writer,
    a_dropped_output_is_discarded,
    killing_a_process_kills_its_children,
    dropping_a_process_kills_it,
    spawning_a_missing_program_is_refused,
    ending_all_processes_ends_commands_and_handles,
    waiting_for_a_suspended_process_resumes_it,
    files_and_commands_are_served_while_a_command_runs,
    a_timeout_spares_concurrent_commands_and_processes,
    stopping_one_command_spares_another,
    a_dropped_command_is_dead_before_the_next_request,
    concurrent_shell_commands_run_in_order,
    concurrent_transfers_do_not_mix,
});

const LIMITS: ExecLimits = ExecLimits { timeout: Duration::from_secs(60), output_bytes: 4096 };
/// Far more than the pipes and the flow control window hold.
const LARGE_BYTES: usize = 3 << 20;

fn in_sandbox(provider: Provider, test: impl AsyncFnOnce(&Sandbox)) {
    let mut config = provider.sandbox();
    if provider == Provider::Kubernetes {
        config["sandbox_kwargs"]["kubeconfig"] = json!(kubeconfig());
    }
    let config: SandboxConfig = serde_json::from_value(config).unwrap();
    let spec = config.spec(Path::new("/workspace"), ReadOnly::Auto, false);
    tokio::runtime::Runtime::new().unwrap().block_on(async {
        let pool = Pool::new(1, 1);
        let mut providers = unirun::internals::providers(Host::default());
        let names = config.providers();
        let bound = providers.choose(&names, &config.sandbox_kwargs, &spec, &pool).await.unwrap();
        let sandbox = pool.acquire(&bound).await.unwrap();
        let result = timeout(Duration::from_secs(120), test(&sandbox)).await;
        drop(sandbox);
        pool.shut_down().await;
        providers.close().await;
        result.expect("the test timed out");
    });
}

fn argv(script: &str) -> Vec<String> {
    ["sh", "-c", script].map(String::from).into()
}

fn command(script: &str) -> Exec {
    Exec { argv: argv(script), bounds: LIMITS, ..Exec::default() }
}

async fn stdout_of(sandbox: &Sandbox, script: &str) -> String {
    sandbox.exec(command(script)).await.unwrap().stdout.text()
}

async fn spawn(sandbox: &Sandbox, script: &str) -> Process {
    sandbox.spawn(ProcessSpec { argv: argv(script), ..ProcessSpec::default() }).await.unwrap()
}

async fn read_all(output: Option<impl AsyncRead + Unpin>) -> Vec<u8> {
    let mut bytes = Vec::new();
    output.unwrap().read_to_end(&mut bytes).await.unwrap();
    bytes
}

async fn wait_for_file(sandbox: &Sandbox, name: &str) {
    let path = sandbox.workspace().join(name);
    while !matches!(sandbox.read(&path, 100).await, Ok(Found::File(data)) if !data.is_empty()) {
        sleep(Duration::from_millis(10)).await;
    }
}

async fn write_file(sandbox: &Sandbox, name: &str) {
    sandbox.write(&sandbox.workspace().join(name), b"x".into(), true).await.unwrap();
}

/// Whether the process whose id is in the file `pid` exists.
async fn is_alive(sandbox: &Sandbox) -> bool {
    let script = "if kill -0 $(cat pid); then echo alive; else echo dead; fi";
    stdout_of(sandbox, script).await == "alive\n"
}

fn random_bytes(seed: u64) -> Vec<u8> {
    let mut bytes = vec![0; LARGE_BYTES];
    fastrand::Rng::with_seed(seed).fill(&mut bytes);
    bytes
}

fn a_process_streams_input_and_both_outputs(provider: Provider) {
    in_sandbox(provider, async |sandbox| {
        let mut process = spawn(sandbox, "cat; echo done >&2; exit 3").await;
        for line in [b"one\n", b"two\n"] {
            process.stdin.as_mut().unwrap().write_all(line).await.unwrap();
            let mut echoed = [0; 4];
            process.stdout.as_mut().unwrap().read_exact(&mut echoed).await.unwrap();
            assert_eq!(&echoed, line);
        }
        process.stdin.as_mut().unwrap().shutdown().await.unwrap();
        assert_eq!(process.wait().await.unwrap(), 3);
        assert_eq!(read_all(process.stdout.take()).await, b"");
        assert_eq!(read_all(process.stderr.take()).await, b"done\n");
    });
}

fn large_streams_arrive_intact(provider: Provider) {
    in_sandbox(provider, async |sandbox| {
        let sent = random_bytes(1);
        let mut process = spawn(sandbox, "cat").await;
        let mut stdin = process.stdin.take().unwrap();
        let write = async {
            stdin.write_all(&sent).await.unwrap();
            drop(stdin);
        };
        let (received, ()) = tokio::join!(read_all(process.stdout.take()), write);
        assert!(received == sent);
    });
}

fn unread_output_blocks_only_its_process(provider: Provider) {
    in_sandbox(provider, async |sandbox| {
        let mut process = spawn(sandbox, &format!("head -c {LARGE_BYTES} /dev/zero")).await;
        assert!(timeout(Duration::from_millis(500), process.wait()).await.is_err());
        assert_eq!(stdout_of(sandbox, "echo served").await, "served\n");
        assert_eq!(read_all(process.stdout.take()).await.len(), LARGE_BYTES);
        assert_eq!(process.wait().await.unwrap(), 0);
    });
}

fn unread_input_blocks_the_writer(provider: Provider) {
    in_sandbox(provider, async |sandbox| {
        let mut process = spawn(sandbox, "sleep 600").await;
        let mut stdin = process.stdin.take().unwrap();
        let bytes = random_bytes(1);
        let mut write = std::pin::pin!(stdin.write_all(&bytes));
        assert!(timeout(Duration::from_millis(500), &mut write).await.is_err());
        process.kill();
        assert_eq!(write.await.unwrap_err().kind(), std::io::ErrorKind::BrokenPipe);
    });
}

fn a_dropped_output_is_discarded(provider: Provider) {
    in_sandbox(provider, async |sandbox| {
        let mut process = spawn(sandbox, &format!("head -c {LARGE_BYTES} /dev/zero")).await;
        process.stdout = None;
        assert_eq!(process.wait().await.unwrap(), 0);
    });
}

fn killing_a_process_kills_its_children(provider: Provider) {
    in_sandbox(provider, async |sandbox| {
        let process = spawn(sandbox, "setsid sleep 600 & echo $! > pid; wait").await;
        wait_for_file(sandbox, "pid").await;
        assert!(is_alive(sandbox).await);
        process.kill();
        assert_eq!(process.wait().await.unwrap(), 137);
        assert!(!is_alive(sandbox).await);
    });
}

fn dropping_a_process_kills_it(provider: Provider) {
    in_sandbox(provider, async |sandbox| {
        let process = spawn(sandbox, "echo $$ > pid; exec sleep 600").await;
        wait_for_file(sandbox, "pid").await;
        assert!(is_alive(sandbox).await);
        drop(process);
        assert!(!is_alive(sandbox).await);
    });
}

fn spawning_a_missing_program_is_refused(provider: Provider) {
    in_sandbox(provider, async |sandbox| {
        let spec = ProcessSpec { argv: vec!["/nonexistent".into()], ..ProcessSpec::default() };
        assert!(matches!(sandbox.spawn(spec).await, Err(SandboxError::Refused { .. })));
        assert_eq!(stdout_of(sandbox, "echo usable").await, "usable\n");
    });
}

fn ending_all_processes_ends_commands_and_handles(provider: Provider) {
    in_sandbox(provider, async |sandbox| {
        let mut process = spawn(sandbox, "echo early; echo $$ > pid; sleep 600").await;
        let end = async {
            wait_for_file(sandbox, "pid").await;
            sandbox.kill_processes().await.unwrap();
        };
        let (output, ()) = tokio::join!(biased; sandbox.exec(command("sleep 600")), end);
        assert_eq!(output.unwrap().exit_code, 137);
        assert_eq!(process.wait().await.unwrap(), 137);
        assert_eq!(read_all(process.stdout.take()).await, b"early\n");
    });
}

fn waiting_for_a_suspended_process_resumes_it(provider: Provider) {
    in_sandbox(provider, async |sandbox| {
        let script = "trap 'exit 5' CONT; echo $$ > pid; while :; do :; done";
        let process = spawn(sandbox, script).await;
        wait_for_file(sandbox, "pid").await;
        while sandbox.take_busy_samples() == 0 {
            sandbox.sample_activity();
            sleep(Duration::from_millis(20)).await;
        }
        assert_eq!(process.wait().await.unwrap(), 5);
    });
}

fn files_and_commands_are_served_while_a_command_runs(provider: Provider) {
    in_sandbox(provider, async |sandbox| {
        let waiting = command("echo x > started; until [ -e go ]; do sleep 0.01; done; echo first");
        let others = async {
            wait_for_file(sandbox, "started").await;
            assert_eq!(stdout_of(sandbox, "echo second").await, "second\n");
            write_file(sandbox, "go").await;
        };
        let (output, ()) = tokio::join!(sandbox.exec(waiting), others);
        assert_eq!(output.unwrap().stdout.text(), "first\n");
    });
}

fn a_timeout_spares_concurrent_commands_and_processes(provider: Provider) {
    in_sandbox(provider, async |sandbox| {
        let bounds = ExecLimits { timeout: Duration::from_secs(2), ..LIMITS };
        let slow = async {
            let output = sandbox.exec(Exec { bounds, ..command("sleep 600") }).await.unwrap();
            write_file(sandbox, "go").await;
            output
        };
        let script = "until [ -e go ]; do sleep 0.01; done";
        let (slow, exec, shell, process) = tokio::join!(
            biased;
            slow,
            sandbox.exec(command(script)),
            sandbox.shell(script, &[], LIMITS),
            spawn(sandbox, script),
        );
        assert!(slow.timed_out);
        assert_eq!(exec.unwrap().exit_code, 0);
        assert_eq!(shell.unwrap().exit_code, 0);
        assert_eq!(process.wait().await.unwrap(), 0);
    });
}

fn stopping_one_command_spares_another(provider: Provider) {
    in_sandbox(provider, async |sandbox| {
        let stop = CancellationToken::new();
        let stopped = async {
            let output = sandbox.exec_until(command("sleep 600"), &stop).await.unwrap();
            write_file(sandbox, "go").await;
            output
        };
        let other = command("echo x > started; until [ -e go ]; do sleep 0.01; done");
        let cancel = async {
            wait_for_file(sandbox, "started").await;
            stop.cancel();
        };
        let (stopped, other, ()) = tokio::join!(biased; stopped, sandbox.exec(other), cancel);
        assert!(stopped.timed_out);
        assert_eq!(other.unwrap().exit_code, 0);
    });
}

fn a_dropped_command_is_dead_before_the_next_request(provider: Provider) {
    in_sandbox(provider, async |sandbox| {
        tokio::select! {
            _ = sandbox.exec(command("trap '' INT; echo $$ > pid; exec sleep 600")) => {
                panic!("the command ended by itself");
            }
            () = wait_for_file(sandbox, "pid") => {}
        }
        assert!(!is_alive(sandbox).await);
    });
}

fn concurrent_shell_commands_run_in_order(provider: Provider) {
    in_sandbox(provider, async |sandbox| {
        let (first, second) = tokio::join!(
            biased;
            sandbox.shell("sleep 0.2; x=set", &[], LIMITS),
            sandbox.shell("echo $x", &[], LIMITS),
        );
        assert_eq!(first.unwrap().exit_code, 0);
        assert_eq!(second.unwrap().stdout.text(), "set\n");
    });
}

fn concurrent_transfers_do_not_mix(provider: Provider) {
    in_sandbox(provider, async |sandbox| {
        let round_trip = async |seed: u64| {
            let dir = sandbox.workspace().join(seed.to_string());
            let files = Files::from([("data".into(), Entry::file(random_bytes(seed)))]);
            sandbox.upload(&files, Destination::dir(&dir).cleared()).await.unwrap();
            let download = sandbox.download(Selection::dir(&dir, u64::MAX), MemorySink::default());
            assert!(download.await.unwrap() == files);
        };
        tokio::join!(round_trip(1), round_trip(2));
    });
}
