"""Faults in the connection, from a scripted server. Each test runs with both clients."""

import asyncio
import contextlib
import json
import random
import socket
import socketserver
import ssl
import threading
import time

import pytest
import trustme

import unirun

HANG_UP = None
RAN = {"exit_code": 0, "stdout": "ran", "stderr": ""}


def reply(value, status=200, headers=""):
    body = json.dumps(value)
    return f"HTTP/1.1 {status} X\r\n{headers}Content-Length: {len(body)}\r\n\r\n{body}".encode()


def chunked(chunks):
    body = b"".join(b"%x\r\n%s\r\n" % (len(chunk), chunk) for chunk in [*chunks, b""])
    return b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n" + body


def line(index):
    result = {"task_id": "é\u2028", "valid": True, "reward": index}
    result.update(prompt_index=index, sample_index=0)
    return json.dumps(result, ensure_ascii=False).encode() + b"\n"


OPENED = reply({"id": "s", "messages": [], "tools": []})


class Handler(socketserver.StreamRequestHandler):
    """Answers each request with the next list of packets."""

    disable_nagle_algorithm = True

    def handle(self):
        self.server.connections += 1
        while first := self.rfile.readline():
            headers = dict(it.split(b": ") for it in iter(self.rfile.readline, b"\r\n"))
            body = self.rfile.read(int(headers[b"Content-Length"]))
            self.server.requests.append((first.split()[1].decode(), body))
            for packet in self.server.script.pop(0):
                if packet is HANG_UP:
                    self.request.shutdown(socket.SHUT_RDWR)
                    self.server.hung_up.set()
                    return
                self.request.sendall(packet)
                time.sleep(0.0005)


@contextlib.contextmanager
def scripted_server(tls=None):
    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Handler) as server:
        server.daemon_threads, server.hung_up = True, threading.Event()
        server.script, server.requests, server.connections = [], [], 0
        server.url = f"{'https' if tls else 'http'}://127.0.0.1:{server.server_address[1]}"
        if tls:
            server.socket = tls.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()


@pytest.fixture
def server():
    with scripted_server() as server:
        yield server


@pytest.fixture(params=[unirun.Client, unirun.AsyncClient])
def connect(request):
    return request.param


def done(value):
    return asyncio.run(value) if asyncio.iscoroutine(value) else value


def test_requests_share_a_connection_and_keep_the_urls_prefix(server, connect):
    server.script = [[OPENED], [reply(RAN)], [b"HTTP/1.1 204 No Content\r\n\r\n"]]
    session = done(connect(f"{server.url}/behind/proxy/").session("a"))
    assert done(session.exec("x")).stdout == "ran"
    done(session.close())
    assert (server.connections, server.requests[1][0]) == (1, "/behind/proxy/v1/sessions/s/exec")


def test_a_connection_that_the_server_closed_is_replaced(server, connect):
    server.script = [[OPENED, HANG_UP], [reply(RAN)]]
    session = done(connect(server.url).session("a"))
    server.hung_up.wait()
    assert done(session.exec("x")).stdout == "ran"


@pytest.mark.parametrize("method", ["exec", "call"])
def test_a_command_that_may_have_run_is_not_sent_again(server, connect, method):
    server.script = [[OPENED], [HANG_UP], [reply(RAN)]]
    session = done(connect(server.url).session("a"))
    with pytest.raises(unirun.Unavailable):
        done(getattr(session, method)("x"))
    assert len(server.requests) == 2


def test_opening_is_sent_again_with_the_same_id(server, connect):
    server.script = [[reply({})], [HANG_UP], [OPENED]]
    client = connect(server.url)
    done(client.health())
    assert done(client.session("a")).id == "s"
    assert server.requests[1] == server.requests[2]
    assert json.loads(server.requests[1][1])["session_id"]


def test_a_full_service_is_asked_again_without_using_the_global_generator(server, connect):
    full = reply({"error": {"code": "full", "message": ""}}, 429, "Retry-After: 0\r\n")
    server.script = [[full], [full], [OPENED]]
    state = random.getstate()
    assert done(connect(server.url).session("a")).id == "s"
    assert random.getstate() == state


def split(data, chance):
    cuts = sorted(chance.sample(range(1, len(data)), chance.randrange(6)))
    return [data[start:end] for start, end in zip([0, *cuts], [*cuts, len(data)])]


def test_results_do_not_depend_on_how_the_reply_is_split(server, connect):
    chance, client = random.Random(1), connect(server.url)
    for _ in range(50):
        body = b"".join(map(line, chance.sample(range(4), 4)))
        server.script = [split(chunked(split(body, chance)), chance)]
        assert [result.reward for result in done(client.rollouts(["a"] * 4))] == [0, 1, 2, 3]
    assert server.connections == 1


def test_a_reply_that_is_cut_anywhere_is_an_error(server, connect):
    whole, client = chunked([line(0), line(1)]), connect(server.url)
    for length in range(len(whole)):
        server.script = [[whole[:length], HANG_UP]]
        with pytest.raises(unirun.Unavailable):
            done(client.rollouts(["a", "b"]))
    assert len(server.requests) == len(whole)


@pytest.mark.parametrize(
    "packet",
    [
        chunked([line(0)]),
        chunked([line(0), line(1)[:-9]]),
        b"HTTP/1.0 200 OK\r\n\r\n" + line(0) + line(1),
        b"HTTP/1.1 200 OK\r\nContent-Length: -1\r\n\r\n",
        b"SSH-2.0\r\n\r\n",
        reply("Bad Gateway", 502),
    ],
    ids=["too few", "half a line", "no length", "bad length", "not HTTP", "from a proxy"],
)
def test_a_reply_that_is_not_the_services_is_an_error(server, connect, packet):
    server.script = [[packet, HANG_UP]]
    with pytest.raises(unirun.Unavailable):
        done(connect(server.url).rollouts(["a", "b"]))


def test_a_closed_port_is_named(connect):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{unused.getsockname()[1]}"
        with pytest.raises(unirun.Unavailable, match=f"{url} failed.*refused"):
            done(connect(url).health())


def test_https_needs_a_trusted_certificate(connect, monkeypatch, tmp_path):
    authority, tls = trustme.CA(), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert("127.0.0.1").configure_cert(tls)
    large = "x" * 5_000_000
    with scripted_server(tls) as server:
        with pytest.raises(unirun.Unavailable, match="CERTIFICATE_VERIFY_FAILED"):
            done(connect(server.url).health())
        authority.cert_pem.write_to_path(tmp_path / "ca.pem")
        monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "ca.pem"))
        server.script = [[OPENED], [reply({**RAN, "stdout": large})]]
        session = done(connect(server.url).session("a"))
        assert done(session.exec("cat", stdin=large)).stdout == large
        assert (server.connections, json.loads(server.requests[1][1])["stdin"]) == (1, large)


@pytest.mark.parametrize(
    ("url", "token"),
    [("127.0.0.1:1", ""), ("http://127.0.0.1:x", ""), ("http://127.0.0.1:1", "a\r\nB: c")],
)
def test_invalid_settings_are_refused(connect, url, token):
    with pytest.raises(unirun.UnirunError, match="token" if token else "URL"):
        connect(url, token)
