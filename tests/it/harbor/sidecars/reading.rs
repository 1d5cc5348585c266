//! The Compose files that are refused, and why.

use super::*;

/// What `inspect-dataset` prints for a task with this Compose file.
fn inspect(compose: &str) -> RunOutput {
    let suite = Suite::on(Provider::Docker, json!({}));
    suite.add("t", "", &[], &[(COMPOSE, compose), ("environment/data/file", "")]);
    std::os::unix::fs::symlink("/etc", suite.0.path("tasks/t/environment/link")).unwrap();
    suite.0.unirun(&["inspect-dataset", "--config", "config.yaml"])
}

#[track_caller]
fn refusal(compose: &str) -> String {
    let ran = inspect(compose);
    assert_ne!(ran.code, 0, "{}", ran.stdout);
    ran.stdout + &ran.stderr
}

/// Each test has keys of the service `db`, and a part of the message that refuses them.
macro_rules! refused {
    ($($name:ident: $keys:literal => $message:literal,)*) => {$(
        #[test]
        fn $name() {
            assert_has!(refusal(&format!("services: {{db: {{image: db, {}}}}}", $keys)), $message);
        }
    )*};
}

refused! {
    the_docker_socket: "volumes: ['/var/run/docker.sock:/s']" => "\"/var/run/docker.sock\" is a path on the host",
    the_home_directory: "volumes: [{type: bind, source: '~/.ssh', target: /s}]" => "is a path on the host",
    a_mount_of_the_tests: "volumes: ['../tests:/s']" => "is outside the task's environment/",
    a_mount_through_a_link: "volumes: ['./link/passwd:/s']" => "is a link to a path on the host",
    a_host_path_from_a_variable: "volumes: ['${UNSET:-/etc}:/s']" => "\"/etc\" is a path on the host",
    a_path_beside_a_log_mount: "volumes: ['${HOST_ARTIFACTS_PATH}/..:/s']" => "is outside the task's",
    an_env_file_of_the_host: "env_file: /etc/environment" => "`services.db.env_file[0]`: \"/etc/environment\"",
    a_build_context_outside: "build: ../.." => "`services.db.build.context`: \"../..\" is outside",
    a_dockerfile_outside: "build: {dockerfile: link/x}" => "`services.db.build.dockerfile`",
    a_remote_build_context: "build: 'https://example.invalid/a.git'" => "must be a directory of the task",
    a_build_on_the_hosts_network: "build: {dockerfile_inline: FROM a, network: host}" => "`services.db.build.network`",
    the_hosts_network: "network_mode: host" => "it would reach the host's network",
    another_containers_network: "network_mode: 'container:a'" => "it would reach the host's network",
    the_hosts_address: "extra_hosts: ['a:host-gateway']" => "`services.db.extra_hosts`",
    the_hosts_processes: "pid: host" => "`services.db.pid`",
    a_device: "deploy: {resources: {reservations: {devices: [{count: 1}]}}}" => "reservations.devices`",
    udp: "expose: [53/udp]" => "only by TCP",
    a_misspelled_key: "enviroment: {}" => "did you mean `environment`?",
    a_missing_dependency: "depends_on: [web]" => "`services.db.depends_on.web`: no such service",
    a_cycle: "depends_on: [db]" => "depends on itself",
    mains_name: "hostname: main" => "`main` belongs to two services",
    a_time_with_no_unit: "healthcheck: {interval: 5}" => "`services.db.healthcheck.interval`: expected a time",
    a_required_variable: "user: '${HOME:?}'" => "needs the host's `HOME`",
}

#[test]
fn every_reason_is_given_at_once_with_its_line() {
    let text = refusal(
        "services:\n  main:\n    privileged: true\n    cpus: many\n  db:\n    cap_add: [SYS_ADMIN]\n\
         volumes:\n  data:\n    external: true",
    );
    assert_has!(
        text,
        "environment/docker-compose.yaml line 3: `services.main.privileged`: it would give the task privileges",
        "line 4: `services.main.cpus`: expected a number",
        "line 6: `services.db.cap_add`",
        "line 5: `services.db.image`: a service needs `image` or `build`",
        "line 9: `volumes.data.external`",
    );
}

#[test]
fn files_that_running_services_would_share_are_refused() {
    for mount in ["./data:/a", "named:/a"] {
        let compose = json!({
            "services": {"main": {"volumes": [format!("{mount}:ro")]}, "db": {"image": "db", "volumes": [mount]}},
            "volumes": {"named": null},
        });
        assert_has!(
            refusal(&compose.to_string()),
            "`services.main.volumes[0]`: another service can write"
        );
    }
}

#[test]
fn an_empty_file_is_refused() {
    assert_has!(refusal(""), "docker-compose.yaml: the file is empty");
}

#[test]
fn too_many_services_are_refused() {
    let services: Value =
        (0..40).map(|index| (format!("s{index}"), json!({"image": "db"}))).collect();
    assert_has!(refusal(&json!({"services": services}).to_string()), "the limit is 32 services");
}

#[test]
fn harmless_keys_anchors_and_profiles_are_accepted_and_images_are_listed() {
    let ran = inspect(
        "version: '3'\nx-base: &base {image: 'redis:7', privileged: false, labels: [a], ports: ['80:80']}\n\
         services:\n  db: {<<: *base, volumes: ['./data:/a:ro']}\n  main:\n    volumes: ['./data:/b:ro']\n\
         \x20 tool: {profiles: [debug], privileged: true}",
    );
    assert_has!(ran.exits(0).stdout, "redis:7");
}
