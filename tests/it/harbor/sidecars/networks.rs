//! What services can reach.

use super::*;
use crate::harbor::networks::listing;
use crate::network::Online;

on_providers!([docker, kubernetes] {
    services_reach_each_other_by_name_and_have_their_own_ports,
});
on_providers!([native_image] {
    services_reach_each_other_by_name_and_have_their_own_ports,
    only_services_on_one_network_reach_each_other,
    a_port_on_a_sidecars_loopback_is_private,
    the_agent_can_neither_read_a_sidecars_files_nor_take_its_place,
    a_large_transfer_arrives_whole,
    services_reach_each_other_with_a_public_network_and_with_an_allow_list,
    sidecars_have_each_phases_network_unless_theirs_is_internal,
});

fn services_reach_each_other_by_name_and_have_their_own_ports(provider: Provider) {
    let alias = json!({"default": {"aliases": ["Cache-${COMPOSE_PROJECT_NAME}"]}});
    let compose = services(json!({
        "db": server(json!({"environment": ["NAME=db"]})),
        "cache": server(json!({"environment": {"NAME": "cache"}, "networks": alias})),
    }));
    let command = "bash /ask db 80 'echo $NAME'; bash /ask cache-task 80 'echo $NAME'; \
        bash /ask db 80 \"bash /ask cache 80 'echo via \\$NAME'\"; bash /ask localhost 80 :";
    assert_prints(provider, &compose, &[], command, "db\ncache\nvia cache\ndown");
}

fn only_services_on_one_network_reach_each_other(provider: Provider) {
    let mut compose = services(json!({
        "db": server(json!({"networks": ["default", "back"]})),
        "vault": server(json!({"networks": ["back"]})),
    }));
    compose["networks"] = json!({"back": {"internal": true}});
    let command = "bash /ask db 80 \"bash /ask vault 80 'echo secret'\"; bash /ask vault 80 'echo secret'; \
        bash /ask $(bash /ask db 80 'getent hosts vault' | cut -d' ' -f1) 80 'echo secret'";
    assert_prints(provider, &compose, &[], command, "secret\ndown\ndown");
}

fn a_port_on_a_sidecars_loopback_is_private(provider: Provider) {
    let compose = services(
        json!({"db": server(json!({})), "admin": server(json!({"command": "127.0.0.1 80"}))}),
    );
    assert_prints(provider, &compose, &[], "bash /ask admin 80 'echo secret'", "down");
}

fn the_agent_can_neither_read_a_sidecars_files_nor_take_its_place(provider: Provider) {
    let files = [("environment/own.py", SERVER)];
    let mut compose = with_db();
    compose["services"]["main"]["volumes"] = json!(["./ask:/ask:ro", "./own.py:/own.py"]);
    compose["services"]["peer"] = server(json!({}));
    let command = "ls /answer /server.py server.py 2>/dev/null; python3 /own.py 0.0.0.0 80 >/dev/null & \
        until [ \"$(bash /ask localhost 80 'echo up')\" = up ]; do sleep 0.05; done; \
        bash /ask peer 80 \"bash /ask db 80 'cat /answer'; bash /ask main 80 'ls /own.py'\"; kill $!";
    assert_prints(provider, &compose, &files, command, "42\n/own.py");
}

fn a_large_transfer_arrives_whole(provider: Provider) {
    let command = "bash /ask db 80 'seq 1000000' | cmp - <(seq 1000000) && echo same";
    assert_prints(provider, &with_db(), &[], command, "same");
}

fn services_reach_each_other_with_a_public_network_and_with_an_allow_list(provider: Provider) {
    for network in [json!(true), json!({"allow": []})] {
        let suite = Suite::on(provider, json!({"sandbox": {"network": network}}));
        let ran = suite.add_composed("t", "", &with_db(), &[SOLVE_DB], &[]).run(&[]);
        assert_rewards(&ran.exits(0), &[("t", 1.0)]);
    }
}

fn sidecars_have_each_phases_network_unless_theirs_is_internal(provider: Provider) {
    let mut compose = services(json!({
        "main": {"networks": ["default", "back"]},
        "db": server(json!({})),
        "vault": server(json!({"networks": ["back"]})),
    }));
    compose["networks"] = json!({"back": {"internal": true}});
    let note = "for name in db vault; do for host in allowed other; do \
        bash /ask $name 80 \"curl -fs -o /dev/null $host.test/hello && echo $name:$host\"; \
        done; done >> /reached";
    let toml = format!(
        "[agent]\n{}\n[verifier]\n{}",
        listing("['allowed.test']"),
        listing("['other.test']")
    );
    let tests = format!("{note}; echo $(cat /reached); echo 1 > /logs/verifier/reward.txt");
    let suite =
        Suite::on(provider, json!({"agent": {"name": "command", "command": ["bash", "-c", note]}}));
    suite.add_composed("t", &toml, &compose, &[], &[("tests/test.sh", &tests)]);
    let info = &Online::run_project(suite.0, &[]).ran.result("t")["info"];
    assert_eq!(info["eval_report"]["test_output_tail"], "db:allowed db:other");
    assert_eq!(info["network"]["reached"], json!(["allowed.test"]));
}
