//! The network of a Dockerfile build on `native`.

use super::*;
use crate::dockerfiles::{BASE, import_base};

#[test]
#[ignore = "needs Docker"]
fn a_build_reaches_public_hosts_and_listed_private_ones_whatever_the_task_may_reach() {
    let get = |host| format!("wget -qO- http://{host}/hello >> /log || echo failed >> /log");
    let lines = [
        format!("FROM {BASE}"),
        "ADD http://allowed.test/hello /log".into(),
        format!("RUN {}; {}; {}", get("other.test"), get("mirror.test"), get("own.test")),
        format!("RUN --network=none {}", get("other.test")),
    ];
    let sandbox = json!({
        "dockerfile": {"text": lines.join("\n")}, "network": false, "allow_private": ["10.9.0.1"],
    });
    let agent = json!({"name": "command", "command": ["cat", "/log"]});
    let config = json!({"sandbox": with(sandbox, json!({"provider": "native"})), "agent": agent});
    let project = Project::new(Provider::DockerWritable, config, &[task("t", json!([]))]);
    import_base(&project);
    let online = Online::run_project(project, &[]);
    assert_eq!(online.output(), "hello\nhello\nhello\nfailed\nfailed");
}
