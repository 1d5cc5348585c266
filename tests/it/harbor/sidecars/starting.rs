//! What sidecars run, and in what order.

use super::*;

on_providers!([docker] {
    a_sidecar_has_its_own_user_directory_and_variables,
    a_built_sidecar_runs_its_images_entrypoint_command_and_health_check,
});
on_providers!([native_image] {
    a_sidecar_has_its_own_user_directory_and_variables,
    a_built_sidecar_runs_its_images_entrypoint_command_and_health_check,
    a_service_waits_until_its_dependency_is_healthy,
    a_job_completes_first_and_leaves_its_volume,
    the_agent_waits_for_the_port_of_a_sidecar_with_no_health_check,
    a_connection_to_a_starting_service_waits_for_its_port,
    mounts_hide_the_images_files_and_secrets_are_files,
    a_sidecars_image_is_mapped,
    a_sidecars_image_is_pulled_with_those_of_a_config,
});
on_providers!([kubernetes] {
    a_sidecar_has_its_own_user_directory_and_variables,
    a_sidecar_gets_its_images_command_from_the_config,
});

fn a_sidecar_has_its_own_user_directory_and_variables(provider: Provider) {
    let compose = services(json!({
        "db": server(json!({})),
        "app": server(json!({
            "user": "nobody", "working_dir": "/srv/new", "env_file": "app.env",
            "environment": ["A=${FROM_DOTENV}", "LISTED", "B=${OPENAI_API_KEY:-hidden}", "OPENAI_API_KEY"],
        })),
    }));
    let files = [("environment/.env", "FROM_DOTENV=1"), ("environment/app.env", "A=0\nC='$x'")];
    let command =
        "bash /ask app 80 'echo $(whoami) $PWD $A $B $C $LISTED $OPENAI_API_KEY $OF_MAIN'";
    let config = json!({"host_env": ["LISTED"], "skip_entrypoint": true});
    let suite = Suite::on(provider, config);
    suite.add_composed(
        "t",
        "environment.env.OF_MAIN = 'x'",
        &compose,
        &[command, SOLVE_DB],
        &files,
    );
    let ran = suite.run_offline().exits(0);
    assert_eq!(ran.observations("t")[0], project::printed("nobody /srv/new 1 hidden $x given"));
    assert_has!(ran.stderr, "reads `OPENAI_API_KEY`, which has no value");
}

fn a_built_sidecar_runs_its_images_entrypoint_command_and_health_check(provider: Provider) {
    let dockerfile = format!(
        "FROM {IMAGE} AS wanted\nARG WORD=default\nENV WORD=$WORD\nCOPY . /\n\
         ENTRYPOINT [\"bash\", \"/start.sh\"]\nCMD [\"0.0.0.0\", \"80\"]\n\
         HEALTHCHECK CMD test -e /ready\nFROM {IMAGE}\nRUN false"
    );
    let files = [
        ("environment/db/Dockerfile", &*dockerfile),
        ("environment/db/server.py", SERVER),
        ("environment/db/start.sh", "python3 /server.py $@ | (read; sleep 0.5; touch /ready; cat)"),
    ];
    let build =
        json!({"context": "${CONTEXT_DIR}/db", "target": "wanted", "args": {"WORD": "a $$b"}});
    let compose = services(json!({"db": {"build": build}}));
    assert_prints(
        provider,
        &compose,
        &files,
        "bash /ask db 80 'ls /ready; echo $WORD'",
        "/ready\na $b",
    );
}

fn script(text: &str) -> Value {
    json!({"entrypoint": ["bash", "-c", format!("{text}; exec python3 /server.py 0.0.0.0 80")], "command": []})
}

fn a_service_waits_until_its_dependency_is_healthy(provider: Provider) {
    let mut db = server(script("(sleep 1; echo late > /ready) & :"));
    db["healthcheck"] = json!({"test": "test -e /ready"});
    let mut app = server(script("bash /ask db 80 'cat /ready' > /seen"));
    app["depends_on"] = json!({"db": {"condition": "service_healthy"}});
    let compose = services(json!({"app": app, "db": db}));
    assert_prints(provider, &compose, &[], "bash /ask app 80 'cat /seen'", "late");
}

fn a_job_completes_first_and_leaves_its_volume(provider: Provider) {
    let mut compose = services(json!({
        "db": server(json!({})),
        "seed": {"image": IMAGE, "command": "bash -c 'sleep 0.5; echo seeded > /out/data'", "volumes": ["data:/out"]},
        "main": {
            "volumes": ["./ask:/ask:ro", "data:/in"],
            "depends_on": {"seed": {"condition": "service_completed_successfully"}},
        },
    }));
    compose["volumes"] = json!({"data": {}});
    assert_prints(provider, &compose, &[], "cat /in/data", "seeded");
}

fn the_agent_waits_for_the_port_of_a_sidecar_with_no_health_check(provider: Provider) {
    let mut db = server(script("sleep 2.5"));
    db["healthcheck"] = json!({"disable": true});
    db["expose"] = json!([80]);
    assert_prints(provider, &services(json!({"db": db})), &[], "echo done", "done");
}

fn a_connection_to_a_starting_service_waits_for_its_port(provider: Provider) {
    let mut app = server(script("bash /ask db 80 'echo reached' > /seen"));
    app["depends_on"] = json!(["db"]);
    let compose = services(json!({"db": server(script("sleep 1")), "app": app}));
    assert_prints(provider, &compose, &[], "bash /ask app 80 'cat /seen'", "reached");
}

fn mounts_hide_the_images_files_and_secrets_are_files(provider: Provider) {
    let mut compose = with_db();
    let volumes = ["./server.py:/server.py", "./data:/usr/share/doc", "./missing:/new"];
    compose["services"]["db"]["volumes"] = json!(volumes);
    compose["services"]["db"]["secrets"] = json!(["token"]);
    compose["secrets"] = json!({"token": {"file": "./data/only"}});
    let command = "bash /ask db 80 'ls /usr/share/doc; ls -d /new; cat /run/secrets/token'";
    assert_prints(
        provider,
        &compose,
        &[("environment/data/only", "text")],
        command,
        "only\n/new\ntext",
    );
}

fn a_sidecars_image_is_mapped(provider: Provider) {
    let map = json!({"sandbox": {"image_map": {"from": "postgres", "to": IMAGE}}});
    let compose = services(json!({"db": server(json!({"image": "postgres:16"}))}));
    let suite = Suite::on(provider, map);
    let ran = suite.add_composed("t", "", &compose, &[SOLVE_DB], &[]).run_offline();
    assert_rewards(&ran.exits(0), &[("t", 1.0)]);
}

fn a_sidecars_image_is_pulled_with_those_of_a_config(provider: Provider) {
    let compose = services(json!({"db": {"image": "unirun-test:busybox"}}));
    let suite = Suite::on(provider, json!({}));
    suite.add_composed("t", "", &compose, &[], &[]);
    let ran = suite.0.unirun(&["images", "pull", "--config", "config.yaml"]).exits(0);
    assert_eq!(ran.stdout, format!("{IMAGE}\nunirun-test:busybox\n"));
}

fn a_sidecar_gets_its_images_command_from_the_config(provider: Provider) {
    let mut compose = with_db();
    compose["services"]["db"]
        .as_object_mut()
        .unwrap()
        .retain(|key, _| key != "entrypoint" && key != "command");
    let commands = json!({IMAGE: ["python3", "/server.py", "0.0.0.0", "80"]});
    let suite = Suite::on(provider, json!({"sandbox": {"sandbox_kwargs": {"commands": commands}}}));
    let ran = suite.add_composed("t", "", &compose, &[SOLVE_DB], &[]).run_offline();
    assert_rewards(&ran.exits(0), &[("t", 1.0)]);
}
