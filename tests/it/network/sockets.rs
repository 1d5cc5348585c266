//! How relayed sockets and the name server behave.

use super::*;
use std::io::Write;
use std::net::TcpListener;

/// Defines `query`, which builds a DNS query, and `ask`, which sends one over UDP.
const DNS_CLIENT: &str = r"
import socket
def query(name, kind=1):
    labels = b''.join(bytes([len(label)]) + label.encode() for label in name.split('.'))
    return b'id\1\0\0\1' + bytes(6) + labels + bytes([0, 0, kind, 0, 1])
def ask(message, server='198.18.0.1'):
    with socket.socket(type=socket.SOCK_DGRAM) as udp:
        udp.connect((server, 53))
        udp.send(message)
        return udp.recv(512)
";

fn run_python(program: &str) -> Online {
    Online::run(
        Provider::Native,
        allow(&["allowed.test"]),
        &python(&[DNS_CLIENT, program].concat()),
    )
}

/// Needs no root, since the runner connects only to this test's own port on loopback.
fn run_python_on_loopback(program: &str) -> String {
    let sandbox = with(allow(&["localhost"]), json!({"allow_private": ["127.0.0.1"]}));
    let project =
        project_running(Provider::Native, sandbox, &python(&[DNS_CLIENT, program].concat()));
    let mut command = project.run_command(None, &[]);
    command.env("NO_PROXY", "localhost");
    agent_output(&project.ran(command.output().unwrap()).exits(0))
}

#[test]
fn any_user_can_run_a_sandbox_with_an_allow_list() {
    let server = TcpListener::bind("127.0.0.1:0").unwrap();
    let port = server.local_addr().unwrap().port();
    std::thread::spawn(move || server.accept().unwrap().0.write_all(b"hello").unwrap());
    let program = format!(
        "address = socket.inet_ntoa(ask(query('localhost'))[-4:])
print(socket.create_connection((address, {port})).makefile().read())"
    );
    assert_eq!(run_python_on_loopback(&program), "hello");
}

#[test]
fn a_tasks_own_servers_can_use_the_ports_of_dns_and_http() {
    let program = "
udp = socket.socket(type=socket.SOCK_DGRAM)
udp.bind(('', 53))
udp.sendto(b'own', ('127.0.0.1', 53))
print(udp.recv(9), len(ask(query('localhost'))) > 12)
web = socket.create_server(('', 80))
for host in ['localhost', socket.gethostname(), '198.18.0.2']:
    socket.create_connection((host, 80)).send(b'own')
    print(web.accept()[0].recv(9))";
    assert_eq!(run_python_on_loopback(program), "b'own' True\nb'own'\nb'own'\nb'own'");
}

#[test]
fn dns_works_over_tcp_and_for_every_record_type() {
    let program = "
for name, kind in [('localhost', 1), ('LOCALHOST', 28), ('localhost', 16), ('a.test', 16)]:
    message = query(name, kind)
    tcp = socket.create_connection(('198.18.0.1', 53))
    tcp.sendall(bytes([0, len(message)]) + message)
    response = tcp.recv(512)[2:]
    print(response == ask(message, '198.18.0.9'), 'code', response[3] & 15, 'records', response[7])";
    let expected = ["0 records 1", "0 records 0", "0 records 0", "3 records 0"];
    let expected = expected.map(|answer| format!("True code {answer}"));
    assert_eq!(run_python_on_loopback(program), expected.join("\n"));
}

#[test]
fn other_udp_fails_at_once() {
    let program = "socket.socket(type=socket.SOCK_DGRAM).sendto(b'x', ('198.18.0.9', 123))";
    let program = format!("try: {program}\nexcept OSError as error: print(error.strerror)");
    assert_eq!(run_python_on_loopback(&program), "Operation not permitted");
}

#[test]
#[ignore = "needs root"]
fn a_server_can_speak_first_and_answer_after_the_client_has_finished() {
    let program = "
import os
client = socket.create_connection(('allowed.test', 7))
reader, data = client.makefile('rb'), b'x' + os.urandom(9_000_000)
print(reader.readline())
client.sendall(data)
client.shutdown(socket.SHUT_WR)
print(reader.read() == data)";
    assert_eq!(run_python(program).output(), "b'ready\\n'\nTrue");
}

#[test]
#[ignore = "needs root"]
fn a_client_that_does_not_read_blocks_no_other() {
    let program = r"
from urllib.request import urlopen
stalled = [urlopen('http://allowed.test/large') for _ in range(8)]
print(urlopen('http://allowed.test/hello').read(), {len(it.read()) for it in stalled})";
    assert_eq!(run_python(program).output(), r"b'hello\n' {5000000}");
}

#[test]
#[ignore = "needs root"]
fn connections_beyond_the_limit_wait_and_junk_is_scored() {
    let program = "
import os
clients = [socket.create_connection(('allowed.test', 7)) for _ in range(300)]
print({client.recv(9) for client in clients[:256]})
clients[-1].settimeout(0.3)
try: clients[-1].recv(9)
except TimeoutError: print('waiting')
for client in clients[:256]: client.close()
print({client.recv(9) for client in clients[256:]})
udp = socket.socket(type=socket.SOCK_DGRAM)
for index in range(500):
    udp.sendto(os.urandom(3 * index), ('198.18.0.1', 53))
    ask(query(f'{index}.test'))";
    let online = run_python(program);
    assert_eq!(online.output(), "{b'ready\\n'}\nwaiting\n{b'ready\\n'}");
    assert_eq!(online.ran.reward("t"), Some(0.0));
    assert_eq!(online.network_info()["truncated"], true);
}

#[test]
#[ignore = "needs root"]
fn sandboxes_get_a_quarter_of_the_runners_descriptors_and_four_each() {
    let program = "
import select
clients = [socket.create_connection(('allowed.test', 7)) for _ in range(200)]
waiting = set(clients)
while ready := select.select(waiting, [], [], 2 if len(clients) - len(waiting) >= 68 else 60)[0]:
    waiting -= set(ready)
print(len(clients) - len(waiting))";
    let script = python(&[DNS_CLIENT, program].concat());
    let project = project_running(Provider::Native, allow(&["allowed.test"]), &script);
    assert_eq!(Online::run_project(project, &[("OPEN_FILES", "256")]).output(), "68");
}
