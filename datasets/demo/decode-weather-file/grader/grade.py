from grading import parse, read, report

EXPECTED = {"station": "Kestrel Ridge", "valid": 18, "coldest": -16.6, "coldest_at": 1700000641}

answer = parse(read("summary.json"))
fields = answer if isinstance(answer, dict) else {}
report({key: fields.get(key) == value for key, value in EXPECTED.items()})
