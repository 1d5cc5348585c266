//! What a command leaves in a read-only sandbox reaches neither the grader nor the next episode.

use crate::support::project::printed;
use crate::support::*;

on_providers!([native, docker, kubernetes] {
    files_in_any_mount_do_not_survive,
    locks_on_standard_input_do_not_survive,
    tcp_metrics_do_not_survive,
    flow_labels_do_not_survive,
    keyrings_are_unavailable,
});

/// Two episodes that run `leave`. It must make `detect` succeed, but only until the next reset.
pub fn project_leaving(provider: Provider, leave: &str, detect: &str) -> Project {
    let report = format!("if ({detect}) >/dev/null 2>&1; then echo found; else echo absent; fi");
    let grader = grader(&format!("#!/bin/sh\n[ $({report}) = absent ]"));
    let row = |id| {
        let steps = json!([report, provider.only_if_isolated(leave), report]);
        with(
            task(id, steps),
            json!({"grader": with(grader.clone(), json!({"score": "exit_code"}))}),
        )
    };
    let config = json!({"run": {"concurrency": 1, "spare_sandboxes": 0}});
    Project::new(provider, config, &[row("first"), row("next")])
}

pub fn assert_nothing_survived(ran: RunOutput) {
    let ran = ran.exits(0);
    for id in ["first", "next"] {
        let seen = ran.observations(id);
        assert_eq!([&seen[0], &seen[2]], [&printed("absent"), &printed("found")], "{id}: {seen:?}");
    }
    assert_eq!(ran.rewards(), [Some(1.0); 2]);
}

fn assert_does_not_survive(provider: Provider, leave: &str, detect: &str) {
    assert_nothing_survived(project_leaving(provider, leave, detect).run(&[]));
}

fn python(code: &str) -> String {
    format!("python3 -c {}", shlex::try_quote(code).unwrap())
}

fn files_in_any_mount_do_not_survive(provider: Provider) {
    let each = "while read -r _ dir _; do [ $dir = /workspace ] && continue;";
    let leave = format!("{each} true > $dir/left; done < /proc/mounts 2>/dev/null");
    let detect = format!("{each} [ -e $dir/left ] && exit; done < /proc/mounts; false");
    assert_does_not_survive(provider, &leave, &detect);
}

fn locks_on_standard_input_do_not_survive(provider: Provider) {
    let leave = python("import fcntl; fcntl.flock(0, fcntl.LOCK_SH)");
    assert_does_not_survive(provider, &leave, "grep FLOCK /proc/self/fdinfo/0");
}

fn tcp_metrics_do_not_survive(provider: Provider) {
    // The first connection leaves metrics and a socket in TIME_WAIT, which the second replaces.
    let leave = python(
        "import socket as s, struct\naddress = ('127.1.2.3', 8000); server = s.create_server(address)\n\
         def connect():\n client = s.socket(); client.setsockopt(s.SOL_SOCKET, s.SO_REUSEADDR, 1)\n \
         client.bind(('127.0.0.1', 8001)); client.connect(address); return client\n\
         first = connect(); server.accept()[0].close(); first.recv(1); first.close()\n\
         second = connect()\n\
         second.setsockopt(s.SOL_SOCKET, s.SO_LINGER, struct.pack('ii', 1, 0)); second.close()",
    );
    // Looks up the generic netlink family, and then dumps its table, as `ip tcp_metrics` does.
    let detect = python(
        "import socket as s, struct\nlink = s.socket(s.AF_NETLINK, s.SOCK_RAW, 16)\n\
         def ask(family, flags, command, body=b''):\n \
         link.send(struct.pack('IHHIIBBH', 20 + len(body), family, flags, 0, 0, command, 1, 0) + body)\n \
         return link.recv(65536)\n\
         reply = ask(16, 1, 3, struct.pack('HH', 16, 2) + b'tcp_metrics\\0')\n\
         family, = struct.unpack_from('H', reply, reply.index(struct.pack('HH', 6, 1), 20) + 4)\n\
         assert bytes([127, 1, 2, 3]) in ask(family, 0x301, 1)",
    );
    assert_does_not_survive(provider, &leave, &detect);
}

fn flow_labels_do_not_survive(provider: Provider) {
    // IPV6_FLOWLABEL_MGR creates a label that any process may share, and that lingers for 60 s.
    let leave = python(
        "import socket as s, struct\n\
         label = bytes(15) + b'\\1' + struct.pack('>I', 0x12345) + struct.pack('BBHHHI', 0, 255, 1, 0, 60, 0)\n\
         s.socket(s.AF_INET6, s.SOCK_DGRAM).setsockopt(s.IPPROTO_IPV6, 32, label)",
    );
    assert_does_not_survive(provider, &leave, "grep 12345 /proc/net/ip6_flowlabel");
}

fn keyrings_are_unavailable(provider: Provider) {
    // KEYCTL_GET_KEYRING_ID, for a new keyring of the process.
    let call = format!("ctypes.CDLL(None).syscall({}, 0, -2, 1)", libc::SYS_keyctl);
    let has_sys_admin = "$((0x$(grep CapBnd /proc/self/status | cut -f2) >> 21 & 1))";
    let steps =
        json!([python(&format!("import ctypes; print({call})")), format!("echo {has_sys_admin}")]);
    let project = Project::new(provider, json!({}), &[task("t", steps)]);
    let seen = project.run(&[]).exits(0).observations("t");
    assert_eq!(seen[0], printed("-1"));
    if provider == Provider::Docker {
        assert_eq!(seen[1], printed("0"));
    }
}
