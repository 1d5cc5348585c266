//! Real clients under an allow-list, on every provider.

use super::*;

const HOSTS: [&str; 2] = ["allowed.test", "*.cdn.test"];

fn curl_git_and_python_reach_listed_hosts_and_no_others(provider: Provider) {
    let script = [
        &fetch(&["allowed.test", "https://files.cdn.test", "other.test", "203.0.113.10"]),
        "git clone -q http://allowed.test/repo/.git && git -C repo log --format=%s",
        &python(
            "from urllib.request import urlopen
print(urlopen('http://allowed.test/large').read() == b'x' * 5000000)",
        ),
        // Every set but the bounding one, which a guest that is not root can't change.
        "grep -hE '^Cap(Inh|Prm|Eff|Amb)' /proc/1/status /proc/self/status |
            while read _ set; do echo $((0x$set >> 12 & 1)); done | uniq",
    ];
    let online = Online::run(provider, allow(&HOSTS), &script.join("\n"));
    assert_eq!(online.output(), "hello\nhello\nfailed\nfailed\nfirst\nTrue\n0");
    let expected = json!({
        "reached": ["allowed.test", "files.cdn.test"], "refused": ["203.0.113.10", "other.test"],
    });
    assert_eq!(online.network_info(), expected);
}

fn pip_and_apt_install_from_a_listed_mirror(provider: Provider) {
    let script = "
        pip install -q --target . -i http://allowed.test/simple --trusted-host allowed.test sample 2>log
        python3 sample.py
        rm -f /etc/apt/sources.list.d/* /etc/apt/apt.conf.d/*proxy*
        echo 'deb [trusted=yes] http://files.cdn.test/ ./' > /etc/apt/sources.list
        { apt-get update && apt-get install sample; } >>log 2>&1
        cat /opt/sample || cat log";
    assert_eq!(Online::run(provider, allow(&HOSTS), script).output(), "from pip\nfrom apt");
}

#[test]
#[ignore = "needs root"]
fn the_hosts_own_programs_reach_listed_hosts_and_no_others() {
    curl_git_and_python_reach_listed_hosts_and_no_others(Provider::Native);
}

#[test]
#[ignore = "needs Docker"]
fn a_read_only_container_has_a_network() {
    let sandbox = with(allow(&HOSTS), json!({"read_only": true}));
    assert_eq!(Online::run(Provider::Docker, sandbox, &fetch(&["allowed.test"])).output(), "hello");
}

#[test]
#[ignore = "needs the test cluster"]
fn a_pod_without_root_has_a_network() {
    let sandbox = with(allow(&HOSTS), json!({"sandbox_kwargs": {"run_as_user": 4321}}));
    let online = Online::run(Provider::Kubernetes, sandbox, &fetch(&["allowed.test"]));
    assert_eq!(online.output(), "hello");
}

#[test]
#[ignore = "needs root"]
fn without_nftables_clients_get_a_proxy_with_the_same_rules() {
    let urls = [
        "allowed.test",
        "https://files.cdn.test",
        "https://other.test",
        "mirror.test",
        "203.0.113.10",
    ];
    let script = format!("{}\ncurl -s --noproxy '*' allowed.test || echo failed", fetch(&urls));
    let sandbox = allow(&["allowed.test", "*.cdn.test", "mirror.test"]);
    let project = project_running(Provider::Native, sandbox, &script);
    let online = Online::run_project(project, &[("WITHOUT_NFTABLES", "1")]);
    assert_eq!(online.output(), "hello\nhello\nfailed\nfailed\nfailed\nfailed");
    assert_eq!(
        online.network_info()["refused"],
        json!(["203.0.113.10", "mirror.test", "other.test"])
    );
    assert_has!(online.ran.stderr, "sandboxes can't use nftables");
}

on_providers!([native_image, docker_writable, kubernetes_writable] {
    curl_git_and_python_reach_listed_hosts_and_no_others,
    pip_and_apt_install_from_a_listed_mirror,
});
