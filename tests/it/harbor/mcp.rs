//! MCP servers, written with the official package. `.ci/setup/60-mcp` installs it.

use super::*;
use crate::agents::images::PIXEL;
use crate::agents::presets;
use crate::agents::wire::{self, Said};
use crate::support::model::Request;
use crate::support::project::wrapped;
use std::process::{Child, Command};

const SERVER: &str = "/opt/mcp_server.py";

on_providers!([docker] {
    the_entrypoint_can_start_a_server_that_the_hosts_file_names,
    the_tools_of_every_transport_reach_react,
    a_server_outside_the_sandbox_is_not_reached,
});

on_providers!([native_image] {
    the_tools_of_every_transport_reach_react,
    a_server_outside_the_sandbox_is_not_reached,
    a_tool_that_misbehaves_is_an_observation_on_stdio,
    a_tool_that_misbehaves_is_an_observation_on_sse,
    a_tool_that_misbehaves_is_an_observation_on_http,
    a_server_that_the_agent_restarts_is_reached_again,
    a_server_that_never_starts_is_an_error,
    a_tools_image_is_shown_to_the_model,
    a_header_gets_a_listed_host_variable,
    the_entrypoint_can_start_a_server_that_the_hosts_file_names,
    a_command_exits_cleanly_before_grading,
    terminus_is_told_of_the_servers_and_the_skills,
    a_session_gets_the_tools_and_the_skills,
    a_session_whose_server_never_starts_does_not_open,
    a_remote_server_is_reached_by_name_through_the_sandboxs_network,
});

fn package() -> String {
    format!("{}/mcp", std::env::var("UNIRUN_TOOLS").unwrap())
}

/// The port and the path of a kind of server. `json` is streamable HTTP with no stream.
fn address(kind: &str) -> (u16, &str) {
    match kind {
        "sse" => (8001, "sse"),
        "http" => (8002, "mcp"),
        // The server redirects this path.
        _ => (8003, "mcp/"),
    }
}

/// Shell text that starts a server in the background.
fn start(kind: &str) -> String {
    format!("python3 {SERVER} {kind} {} >/dev/null 2>&1 &\n", address(kind).0)
}

/// The entry in `task.toml` of a server that is named after its kind.
fn table(kind: &str) -> String {
    let (port, path) = address(kind);
    let keys = match kind {
        "stdio" => {
            format!("transport = 'stdio'\ncommand = 'python3'\nargs = ['{SERVER}', 'stdio']")
        }
        "sse" => format!("url = 'http://localhost:{port}/{path}'"),
        _ => format!("transport = 'streamable-http'\nurl = 'http://127.0.0.1:{port}/{path}'"),
    };
    format!("[[environment.mcp_servers]]\nname = '{kind}'\n{keys}\n")
}

/// A suite whose sandboxes have the package, and whose `setup` starts these servers.
fn suite(provider: Provider, kinds: &[&str], config: Value) -> Suite {
    let mounts = json!([
        {"source": package(), "target": "/opt/mcp"},
        {"source": bundled("tests/it/harbor/mcp_server.py"), "target": SERVER},
    ]);
    let setup: String = kinds.iter().filter(|it| **it != "stdio").map(|it| start(it)).collect();
    let sandbox = json!({"mounts": mounts, "env": {"PYTHONPATH": "/opt/mcp"}});
    Suite::on(provider, with(json!({"sandbox": sandbox, "setup": setup}), config))
}

/// Adds the task `t`, in which the obedient model takes these steps.
fn add(suite: &Suite, tables: &str, steps: Value) {
    let toml = format!("[environment]\nworkdir = '/app'\n{tables}");
    suite.add("t", &toml, &[], &[("instruction.md", &steps.to_string())]);
}

/// A suite with one task that has these servers.
fn suite_with_task(provider: Provider, kinds: &[&str], config: Value, steps: Value) -> Suite {
    let suite = suite(provider, kinds, config);
    add(&suite, &kinds.iter().map(|kind| table(kind)).collect::<String>(), steps);
    suite
}

fn the_tools_of_every_transport_reach_react(provider: Provider) {
    let kinds = ["stdio", "sse", "http", "json"];
    let mut steps: Vec<_> = kinds.iter().map(|it| json!([format!("{it}__count"), {}])).collect();
    steps.extend([json!(["stdio__count", {}]), json!(["http__save", {"number": "42"}])]);
    let suite = suite_with_task(provider, &kinds, json!({}), steps.into());
    let model = Model::obedient();
    let ran = suite.0.run_with(&model, &["--no-network"]).exits(0);
    let expected =
        ["stdio call 1", "sse call 1", "http call 1", "json call 1", "stdio call 2", "saved"];
    assert_eq!(ran.observations("t"), expected);
    assert_eq!(ran.reward("t"), Some(1.0));

    let save = &model.requests()[0].body["tools"][3]["function"];
    assert_eq!(
        (&save["name"], &save["description"]),
        (&json!("stdio__save"), &json!("Saves the answer."))
    );
    assert_eq!(save["parameters"]["required"], json!(["number"]));
}

fn a_tools_image_is_shown_to_the_model(provider: Provider) {
    let steps = json!([["picture", {"encoded": PIXEL}]]);
    let suite = suite_with_task(provider, &["stdio"], json!({}), steps);
    let model = Model::obedient();
    suite.0.run_with(&model, &["--no-network"]).exits(0);
    let url = format!("data:image/png;base64,{PIXEL}");
    assert_has!(model.requests()[1].text, "The result is an image (image/png, 67 bytes).", url);
}

fn a_tool_that_misbehaves_is_an_observation_on_stdio(provider: Provider) {
    assert_misbehavior_is_observed(provider, "stdio");
}

fn a_tool_that_misbehaves_is_an_observation_on_sse(provider: Provider) {
    assert_misbehavior_is_observed(provider, "sse");
}

fn a_tool_that_misbehaves_is_an_observation_on_http(provider: Provider) {
    assert_misbehavior_is_observed(provider, "http");
}

fn assert_misbehavior_is_observed(provider: Provider, kind: &str) {
    let failed = format!("Error: the MCP server `{kind}` failed");
    let steps = [
        (json!([format!("{kind}__shell"), {}]), "not the built-in one"),
        (json!(["fail", {}]), "out of stock"),
        (json!(["picture", {"encoded": "AAAA"}]), "[an image that is not a valid"),
        (json!(["chatter", {}]), "done"),
        (json!(["hang", {}]), "The tool timed out after 8 seconds."),
        (json!(["flood", {"size": 1_000_000}]), "<response clipped> 900000 characters dropped"),
        (json!(["flood", {"size": 17 << 20}]), &failed),
        (json!(["count", {}]), "call 1"),
        (json!(["crash", {}]), &failed),
        (json!(["count", {}]), &failed),
        (json!(SOLVE), "[exit code: 0]"),
    ];
    let calls = steps.iter().map(|(call, _)| call.clone()).collect();
    let config = json!({"agent": {"action_timeout": 8}});
    let suite = suite_with_task(provider, &[kind], config, calls);
    let ran = suite.run_offline().exits(0);
    let seen = ran.observations("t");
    assert_eq!(seen.len(), steps.len());
    for (seen, (_, expected)) in seen.iter().zip(steps) {
        assert_has!(seen, expected);
    }
    assert_eq!(ran.reward("t"), Some(1.0));
}

fn a_server_that_the_agent_restarts_is_reached_again(provider: Provider) {
    let kinds = ["sse", "http"];
    let mut steps = Vec::new();
    for kind in kinds {
        let wait =
            format!("until (: >/dev/tcp/127.0.0.1/{}) 2>&-; do sleep 0.1; done", address(kind).0);
        let call = |tool| json!([format!("{kind}__{tool}"), {}]);
        steps.extend([call("count"), call("crash"), json!(start(kind) + &wait), call("count")]);
    }
    let suite = suite_with_task(provider, &kinds, json!({}), steps.into());
    let seen = suite.run_offline().exits(0).observations("t");
    assert_eq!([&seen[3], &seen[7]], ["sse call 1", "http call 1"]);
}

/// Runs a task whose server fails, and returns the error's message.
fn start_error(suite: &Suite, tables: &str) -> String {
    add(suite, &format!("{tables}[agent]\ntimeout_sec = 3"), json!([SOLVE]));
    let model = Model::obedient();
    let error = &suite.0.run_with(&model, &["--no-network"]).exits(3).result("t")["error"];
    assert_eq!((&error["kind"], model.requests().len()), (&json!("sandbox"), 0), "{error}");
    error["message"].as_str().unwrap().into()
}

fn a_server_that_never_starts_is_an_error(provider: Provider) {
    let command = |text: &str| {
        format!("[[environment.mcp_servers]]\nname = 'a'\ntransport = 'stdio'\ncommand = {text}\n")
    };
    for (tables, cause) in [
        (table("http"), "can't connect to 127.0.0.1:8002: Connection refused"),
        (table("sse").replace("localhost", "nowhere"), "nowhere"),
        (command("'/no/such'"), "can't start /no/such"),
        (command("'sh'\nargs = ['-c', 'echo no config >&2']"), "it printed: no config"),
        (command("'sleep'\nargs = ['600']"), "it did not answer in time"),
    ] {
        assert_has!(start_error(&suite(provider, &[], json!({})), &tables), "did not start", cause);
    }
}

fn a_server_outside_the_sandbox_is_not_reached(provider: Provider) {
    let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    listener.set_nonblocking(true).unwrap();
    let port = listener.local_addr().unwrap().port().to_string();
    let error =
        start_error(&suite(provider, &[], json!({})), &table("http").replace("8002", &port));
    assert_has!(error, "Connection refused");
    assert!(listener.accept().is_err());
}

fn a_header_gets_a_listed_host_variable(provider: Provider) {
    let kinds = ["sse", "http"];
    let suite = suite(provider, &kinds, json!({"host_env": ["LISTED"]}));
    let header = "headers.Authorization = 'Bearer ${LISTED}, ${OPENAI_API_KEY:-none}'\n";
    let tables = kinds.map(|kind| table(kind) + header).concat();
    add(&suite, &tables, json!([["sse__token", {}], ["http__token", {}]]));
    assert_eq!(suite.run_offline().exits(0).observations("t"), ["Bearer given, none"; 2]);
}

fn the_entrypoint_can_start_a_server_that_the_hosts_file_names(provider: Provider) {
    let suite = suite(provider, &[], json!({}));
    add(&suite, &table("http").replace("127.0.0.1", "tools"), json!([["save", {"number": 42}]]));
    let script = format!("echo 127.0.0.1 tools >> /etc/hosts; {}exec \"$@\"", start("http"));
    let dockerfile = format!("FROM {IMAGE}\nENTRYPOINT {}", json!(["sh", "-c", script, "sh"]));
    suite.0.write("tasks/t/environment/Dockerfile", dockerfile);
    assert_eq!(suite.run_offline().exits(0).reward("t"), Some(1.0));
}

fn a_command_exits_cleanly_before_grading(provider: Provider) {
    let suite = suite_with_task(provider, &["stdio"], json!({}), json!([]));
    suite.0.write("tasks/t/tests/test.sh", CHECK.replace("answer)\" = 42", "exit)\" = clean"));
    assert_eq!(suite.run_offline().exits(0).reward("t"), Some(1.0));
}

/// A suite whose task has a server and a skill.
fn suite_with_both(provider: Provider, agent: &str) -> Suite {
    let setup = format!("mkdir -p /skills/sums; touch /skills/sums/SKILL.md\n{}", start("http"));
    let suite = suite(provider, &[], json!({"setup": setup, "agent": {"name": agent}}));
    add(&suite, &format!("skills_dir = '/skills'\n{}", table("http")), json!("Save 42."));
    suite
}

fn terminus_is_told_of_the_servers_and_the_skills(provider: Provider) {
    let done = json!({"analysis": "", "plan": "", "commands": [], "task_complete": true});
    let model = Model::new(move |_| Reply::text(&done.to_string()));
    suite_with_both(provider, "terminus_2").0.run_with(&model, &["--no-network"]).exits(0);
    let server = "- http (streamable HTTP): http://127.0.0.1:8002/mcp";
    assert_has!(model.requests()[0].prompt(), "Save 42.", "/skills/sums/SKILL.md", server);
}

fn a_session_gets_the_tools_and_the_skills(provider: Provider) {
    let suite = suite_with_both(provider, "react");
    let service = Service::start(&suite.0, &["--no-network"]);
    let post = |path: &str, body: Value| {
        service.request(&format!("POST /v1/sessions{path}"), body.to_string())
    };
    let open = || post("", json!({"row": "t", "session_id": "s"})).json();
    let opened = open();
    assert_has!(opened["messages"][0]["content"], "Save 42.", "/skills/sums/SKILL.md");
    assert_eq!(opened["tools"][3]["function"]["name"], "save");

    let called = post("/s/call", json!({"name": "save", "arguments": {"number": 42}})).json();
    assert_eq!(called["observation"], "Observation:\nsaved");
    assert_eq!(open(), opened);
    assert_has!(post("/s/fork", json!({})).fails(409, "cannot_fork"), "MCP servers");
    assert_eq!(post("/s/grade", json!({})).json()["reward"], 1.0);
}

fn a_session_whose_server_never_starts_does_not_open(provider: Provider) {
    let suite = suite(provider, &[], json!({}));
    add(&suite, &table("stdio").replace("python3", "false"), json!("Save 42."));
    let service = Service::start(&suite.0, &["--no-network"]);
    let opened = service.request("POST /v1/sessions", json!({"row": "t"}).to_string());
    assert_has!(opened.fails(424, "episode_error"), "the MCP server `stdio` did not start");
}

struct KilledOnDrop(Child);

impl Drop for KilledOnDrop {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

/// The server is on this machine's loopback, with TLS. Only the runner's hosts file names it.
fn a_remote_server_is_reached_by_name_through_the_sandboxs_network(provider: Provider) {
    let network = json!({"network": {"allow": ["mcp.test"]}, "allow_private": ["127.0.0.1"]});
    let suite = suite(provider, &[], json!({"sandbox": network}));
    let pem = suite.0.path("key.pem");
    let request = "req -x509 -newkey ed25519 -nodes -subj /CN=mcp.test -addext \
        subjectAltName=DNS:mcp.test -addext basicConstraints=CA:FALSE -keyout key.pem -out key.pem";
    let mut openssl = Command::new("openssl");
    assert!(
        openssl
            .args(request.split(' '))
            .current_dir(suite.0.path(""))
            .output()
            .unwrap()
            .status
            .success()
    );
    let port = std::net::TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port();
    let mut server = Command::new("/usr/bin/python3");
    server.args([&bundled("tests/it/harbor/mcp_server.py"), "http", &port.to_string()]).arg(&pem);
    let _server = KilledOnDrop(server.env("PYTHONPATH", package()).spawn().unwrap());

    let tables =
        table("http").replace("http://127.0.0.1:8002", &format!("https://mcp.test:{port}"));
    add(&suite, &tables, json!([["count", {}], SOLVE]));
    suite.0.write("hosts", "127.0.0.1 localhost mcp.test\n");
    let model = Model::obedient();
    let mut runner = suite.0.run_command(Some(&model), &[]);
    runner.env("SSL_CERT_FILE", &pem).env("NO_PROXY", "*");
    let prefix =
        ["unshare", "--mount", "sh", "-c", r#"mount --bind hosts /etc/hosts && exec "$@""#, "-"];
    let ran = suite.0.ran(wrapped(&prefix, &runner).output().unwrap()).exits(0);
    assert_eq!(ran.observations("t")[0], "http call 1");
    assert_has!(ran.result("t")["info"]["network"], "mcp.test");
}

#[test]
#[ignore = "needs the test images"]
fn the_oracle_ignores_servers_and_skills() {
    let suite = Suite::on(Provider::NativeImage, json!({}));
    add(&suite, &format!("skills_dir = '/skills'\n{}", table("http")), json!([]));
    assert_eq!(suite.run(&["--no-network", "--agent=oracle"]).exits(0).rewards(), [Some(1.0)]);
}

crate::support::model::cases!(an_agent_that_lacks_a_feature_is_refused {
    skills: ("mini_swe_agent", "skills_dir = '/s'".into(), "skills"),
    headers: ("mini_swe_agent", table("http") + "headers.A = 'b'", "MCP servers with `headers`"),
    sse_in_codex: ("codex", table("sse"), "MCP servers on SSE"),
    sse_in_pi: ("pi", table("sse"), "MCP servers on SSE"),
    any_program: ("command", table("stdio"), "MCP servers"),
});

fn an_agent_that_lacks_a_feature_is_refused(name: &str, keys: String, feature: &str) {
    let agent = json!({"name": name, "command": (name == "command").then_some(["true"])});
    let suite = Suite::on(Provider::Docker, json!({"agent": agent}));
    add(&suite, &keys, json!([]));
    let message = format!("the task has {feature}, which the `{name}` agent can't use");
    assert_has!(suite.run(&[]).exits(2).stderr, "tasks/t", message);
}

/// Calls the server's tool under whatever name the agent gave it.
fn call_tool(request: &Request, server: &str, tool: &str, arguments: Value) -> Reply {
    let prefix = format!("mcp__{server}");
    let offered = request.body["tools"].as_array().into_iter().flatten();
    let mut names =
        offered.filter_map(|it| it["name"].as_str().or(it["function"]["name"].as_str()));
    let name = format!("{prefix}__{tool}");
    match names.find(|it| *it == name || it.trim_end_matches('_') == prefix) {
        None => Said("The tool is missing.", None).to(request),
        Some(found) if found == name => Said("", Some((&name, arguments))).to(request),
        // Codex groups a server's tools in a namespace.
        Some(namespace) => {
            let reply = Said("", Some((tool, arguments))).to(request);
            let kind = r#""type":"function_call","#;
            let body = reply.body.replace(kind, &format!(r#"{kind}"namespace":"{namespace}","#));
            Reply { body, ..reply }
        }
    }
}

/// The `stdio` server takes `delay` more seconds to start.
fn assert_preset_calls_tools(name: &str, kinds: &'static [&str], delay: u32) {
    let config = json!({"agent": presets::agent(name), "host_env": ["LISTED"]});
    let suite = suite(Provider::Docker, kinds, config);
    let header = "headers.Authorization = 'Bearer ${LISTED}'\n";
    let tables: String =
        kinds.iter().map(|kind| table(kind) + if *kind == "stdio" { "" } else { header }).collect();
    // unirun's own check is the first start. Codex passes few variables to a command.
    let script = format!(
        "[ -e /tmp/started ] && sleep {delay}; touch /tmp/started; \
         PYTHONPATH=/opt/mcp exec python3 $0 $1"
    );
    let tables =
        tables.replace("'python3'\nargs = [", &format!("'sh'\nargs = ['-c', '{script}', "));
    add(&suite, &tables, json!("Save 42."));
    let model = Model::new(move |request| match kinds.get(wire::results(request)) {
        Some(&"stdio") => call_tool(request, "stdio", "save", json!({"number": 42})),
        Some(kind) => call_tool(request, kind, "token", json!({})),
        None => Said("Done.", None).to(request),
    });
    let ran = suite.run_preset(&model).exits(0);
    assert_eq!(ran.reward("t"), Some(1.0), "{}", ran.result("t"));
    let last = model.requests().pop().unwrap();
    let has_token = |item: &&Value| item.to_string().contains("Bearer given");
    assert_eq!(wire::history(&last).iter().filter(has_token).count(), kinds.len() - 1);
}

#[test]
#[ignore = "needs Docker and the agent"]
fn claude_code_calls_the_servers_tools() {
    assert_preset_calls_tools("claude_code", &["stdio", "http", "sse"], 11);
}

#[test]
#[ignore = "needs Docker and the agent"]
fn codex_calls_the_servers_tools() {
    assert_preset_calls_tools("codex", &["stdio", "http"], 11);
}

#[test]
#[ignore = "needs Docker and the agent"]
fn pi_calls_the_servers_tools() {
    assert_preset_calls_tools("pi", &["stdio", "http"], 0);
}

#[test]
#[ignore = "needs Docker and the agent"]
fn mini_swe_agent_is_told_where_the_servers_are() {
    let config = json!({"agent": {"name": "mini_swe_agent"}});
    let suite = suite_with_task(Provider::Docker, &["stdio", "http"], config, json!("Save 42."));
    let model = wire::solver();
    assert_eq!(suite.run_preset(&model).exits(0).reward("t"), Some(1.0));
    let command = format!("- stdio (stdio): python3 {SERVER} stdio");
    assert_has!(
        model.requests()[0].text,
        command,
        "- http (streamable HTTP): http://127.0.0.1:8002/mcp"
    );
}

#[test]
#[ignore = "needs Docker and the agent"]
fn a_preset_does_not_run_without_its_server() {
    let suite = suite(Provider::Docker, &[], json!({"agent": {"name": "claude_code"}}));
    assert_has!(start_error(&suite, &table("http")), "the MCP server `http` did not start");
}
