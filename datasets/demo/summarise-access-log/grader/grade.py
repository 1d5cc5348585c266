from grading import parse, read, report

EXPECTED = {"requests": 58, "clients": 19, "server_errors": 10, "search_ms": 5996}

answer = parse(read("report.json"))
fields = answer if isinstance(answer, dict) else {}
report({key: fields.get(key) == value for key, value in EXPECTED.items()})
