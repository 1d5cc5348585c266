from http.client import HTTPConnection


def get(part: str) -> tuple[int, bytes]:
    connection = HTTPConnection("127.0.0.1", 8080, timeout=5)
    connection.request("GET", f"/stock/{part}")
    reply = connection.getresponse()
    return reply.status, reply.read().strip()


assert get("bolt") == (200, b"57")
assert get("washer") == (200, b"155")
assert get("rivet")[0] == 404
