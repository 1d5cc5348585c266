//! `sandbox.network`, `grading_network` and `sandbox.allow_private` in configs and rows.

use super::*;
use unirun::internals::{Config, Flags, resolve_row};

/// The networks of the agent and the grader, or the row's error.
fn networks(config: Value, row: Value) -> Result<Value, String> {
    let project = Project::new(Provider::Native, config, &[]);
    let flags = Flags { config: project.path("config.yaml"), ..Flags::default() };
    let config = Config::load(&flags, Default::default()).map_err(|error| format!("{error:#}"))?;
    let resolved = resolve_row(&config, with(task("t", json!([])), row), "t");
    let specs = resolved.map_err(|error| format!("{error:#}"))?.task.specs().unwrap();
    Ok(json!(specs.map(|spec| spec.network)))
}

fn listed(hosts: &[&str]) -> Value {
    json!({"allow": hosts})
}

#[test]
fn a_row_cannot_replace_the_configs_list_with_true() {
    let row = json!({"sandbox": {"network": true}, "grading_network": true});
    let expected = json!([listed(&["a.test"]), listed(&["a.test"])]);
    assert_eq!(networks(json!({"sandbox": allow(&["a.test"])}), row), Ok(expected));
}

#[test]
fn a_rows_list_keeps_only_what_the_configs_list_allows() {
    let config = json!({"sandbox": allow(&["*.a.test", "x.b.test", "203.0.113.0/24"])});
    let row = allow(&["X.a.test.", "a.test", "xa.test", "*.b.test", "203.0.0.0/16"]);
    let expected = listed(&["x.a.test", "x.b.test", "203.0.113.0/24"]);
    assert_eq!(networks(config, json!({"sandbox": row})).unwrap()[0], expected);
}

#[test]
fn a_row_can_turn_the_network_off() {
    let row = json!({"sandbox": {"network": false}});
    assert_eq!(networks(json!({"sandbox": allow(&["a.test"])}), row), Ok(json!([false, false])));
}

#[test]
fn the_config_can_give_the_grader_more_than_the_agent() {
    let config = json!({"sandbox": allow(&["a.test"]), "grading_network": true});
    assert_eq!(networks(config, json!({})), Ok(json!([listed(&["a.test"]), true])));
}

#[test]
fn a_row_cannot_widen_the_graders_list() {
    let config = json!({"grading_network": listed(&["a.test"])});
    let row = json!({"grading_network": true});
    assert_eq!(networks(config, row), Ok(json!([false, listed(&["a.test"])])));
}

#[test]
fn a_row_cannot_set_allow_private() {
    let error = networks(json!({}), json!({"sandbox": {"allow_private": ["10.0.0.0/8"]}}));
    assert_has!(error.unwrap_err(), "`sandbox.allow_private`: a row can't set this");
}

#[test]
fn an_entry_that_is_no_host_is_an_error() {
    for entry in ["https://a.test", "a.test:443", "*", "a.*.test", "", "127.1", "0x7f000001"] {
        let error = networks(json!({}), json!({"sandbox": allow(&["a.test", entry])}));
        assert_has!(error.unwrap_err(), "`sandbox.network`", "`allow[1]`", "is not a host");
    }
}

#[test]
fn a_name_in_allow_private_is_an_error() {
    let error = networks(json!({"sandbox": {"allow_private": ["mirror.test"]}}), json!({}));
    assert_has!(error.unwrap_err(), "allow_private[0]", "not an address or a CIDR range");
}

#[test]
fn the_local_provider_refuses_an_allow_list() {
    let config = json!({"sandbox": allow(&["a.test"]), "grading_network": true});
    let project = Project::new(Provider::Local, config, &[task("t", json!([]))]);
    assert_has!(project.run(&[]).exits(2).stderr, "can't enforce an allow-list");
}

#[test]
fn inspecting_a_task_shows_the_list_that_it_gets() {
    let row = with(task("t", json!([])), json!({"sandbox": allow(&["a.test", "b.test"])}));
    let project = Project::new(Provider::Native, json!({"sandbox": allow(&["a.test"])}), &[row]);
    let shown = project.unirun(&["inspect-dataset", "--config=config.yaml", "--show=t"]).exits(0);
    assert_has!(shown.stdout, r#"allow-list  {"allow":["a.test"]}"#);
    assert!(!shown.stdout.contains("b.test"), "{}", shown.stdout);
}

#[test]
fn regrading_keeps_the_agents_hosts() {
    let project = project_running(Provider::Native, allow(&[]), "getent hosts refused.test; true");
    let ran = project.ran(project.run_command(None, &["--set=grading=clean"]).output().unwrap());
    let expected = json!({"reached": [], "refused": ["refused.test"]});
    assert_eq!(ran.exits(0).result("t")["info"]["network"], expected);
    let regrade = ["regrade", "out", "--config=config.yaml", "--set=grading=clean", "--out=again"];
    let ran = RunOutput { out: project.path("again"), ..project.unirun(&regrade).exits(0) };
    assert_eq!(ran.result("t")["info"]["network"], expected);
}
