//! Groups in the pool, in sessions, with MCP, and in a cluster that is full.

use super::*;
use crate::kubernetes::Namespace;

on_providers!([docker] {
    a_pool_smaller_than_a_group_runs_every_episode,
});
on_providers!([native_image] {
    a_pool_smaller_than_a_group_runs_every_episode,
    sessions_have_their_own_sidecars_and_cannot_be_forked,
    the_mcp_client_reaches_a_sidecar_by_name,
    a_sidecar_lasts_through_the_steps,
});

fn three_services() -> Value {
    services(json!({"db": server(json!({})), "cache": server(json!({}))}))
}

fn a_pool_smaller_than_a_group_runs_every_episode(provider: Provider) {
    let suite = Suite::on(
        provider,
        json!({"run": {"concurrency": 1, "spare_sandboxes": 0, "start_concurrency": 1}}),
    );
    // A zero also needs a group for its control.
    suite.add_composed("solved", "", &three_services(), &[SOLVE_DB], &[]);
    suite.add_composed("unsolved", "", &three_services(), &[], &[]);
    assert_rewards(&suite.run_offline().exits(0), &[("solved", 1.0), ("unsolved", 0.0)]);
    assert!(provider != Provider::Docker || suite.0.containers().is_empty());
}

fn sessions_have_their_own_sidecars_and_cannot_be_forked(provider: Provider) {
    let suite = Suite::on(provider, json!({"run": {"concurrency": 1}}));
    suite.add_composed("t", "", &three_services(), &[], &[]);
    let service = Service::start(&suite.0, &["--no-network", "--capacity", "3"]);
    let post = |path: &str, body: Value| {
        service.request(&format!("POST /v1/sessions{path}"), body.to_string())
    };
    let open = |digit: u8| {
        let id = format!("/{}", post("", json!({"row": "t"})).json()["id"].as_str().unwrap());
        let command = format!("bash /ask db 80 'echo 4{digit} > /answer'");
        post(&format!("{id}/exec"), json!({"command": command})).json();
        id
    };
    let sessions = [open(2), open(1)];
    assert_has!(
        post(&format!("{}/fork", sessions[0]), json!({"count": 1})).text().unwrap(),
        "has sidecars"
    );
    let rewards =
        sessions.map(|id| post(&format!("{id}/grade"), json!({})).json()["reward"].clone());
    assert_eq!(rewards, [1.0, 0.0]);
}

#[test]
#[ignore = "needs the test cluster"]
fn groups_that_fill_a_quota_with_their_parts_take_turns() {
    let namespace = Namespace::new();
    namespace.kubectl(&["create", "quota", "pods", "--hard=pods=3"]);
    let sandbox = json!({"sandbox_kwargs": {"namespace": namespace.0}});
    let suite =
        Suite::on(Provider::Kubernetes, json!({"skip_entrypoint": true, "sandbox": sandbox}));
    suite.add_composed("t", "", &three_services(), &[SOLVE_DB], &[]);
    let ran = suite.run(&["--no-network", "--samples", "3", "--concurrency", "3"]).exits(0);
    assert_eq!(ran.rewards(), [Some(1.0); 3]);
    eventually("no pod is left", || suite.0.pods().is_empty());
}

fn the_mcp_client_reaches_a_sidecar_by_name(provider: Provider) {
    let toml = "[[environment.mcp_servers]]\nname = 'db'\ntransport = 'streamable-http'\n\
        url = 'http://db:8000/mcp'";
    let db = json!({
        "image": IMAGE, "command": "python3 /mcp_server.py http 8000", "expose": [8000],
        "environment": {"PYTHONPATH": "/opt/mcp"}, "working_dir": "/app",
        "volumes": ["./mcp:/opt/mcp", "./mcp_server.py:/mcp_server.py", "${HOST_ARTIFACTS_PATH}:/app"],
        "healthcheck": {"test": ["CMD", "bash", "-c", ": </dev/tcp/127.0.0.1/8000"]},
    });
    let server = include_str!("../mcp_server.py").replace("127.0.0.1", "0.0.0.0");
    let tests = CHECK.replace("cat answer", "cat /logs/artifacts/answer");
    let steps = json!([["save", {"number": "42"}]]).to_string();
    let files = [
        ("environment/mcp_server.py", &*server),
        ("tests/test.sh", &tests),
        ("instruction.md", &steps),
    ];
    let suite = Suite::on(provider, json!({}));
    suite.add_composed("t", toml, &services(json!({"db": db})), &[], &files);
    let package = format!("{}/mcp", std::env::var("UNIRUN_TOOLS").unwrap());
    let mut copy = std::process::Command::new("cp");
    assert!(
        copy.args(["-r", &package])
            .arg(suite.0.path("tasks/t/environment"))
            .status()
            .unwrap()
            .success()
    );
    let ran = suite.run_offline().exits(0);
    assert_eq!(ran.observations("t"), ["saved"]);
    assert_rewards(&ran, &[("t", 1.0)]);
}

fn a_sidecar_lasts_through_the_steps(provider: Provider) {
    let solve = json!([SOLVE_DB]).to_string();
    let files = [("steps/a/instruction.md", &*solve), ("steps/b/instruction.md", "[]")];
    let toml = "[[steps]]\nname = 'a'\n[[steps]]\nname = 'b'";
    let (_suite, ran) = run_composed(provider, toml, &with_db(), &[], &files);
    let result = ran.exits(0).result("t");
    assert_eq!(column(result["steps"].as_array().unwrap(), "reward"), json!([1.0, 1.0]));
}
