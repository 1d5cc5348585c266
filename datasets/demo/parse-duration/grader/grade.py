from grading import read, report, returns

# Every group has a valid duration, so always returning None earns nothing.
CASES: dict[str, dict[str, object]] = {
    "one part": {"7s": 7, "90m": 5400, "3h": 10800, "2d": 172800, "0s": 0},
    "several parts": {"2h15m": 8100, "1d1s": 86401, "3d4h5m6s": 273906},
    "spaces and case": {" 4M ": 240, "1H  20m": 4800, "1d 2H3s": 93603},
    "invalid text": {
        "12m": 720,
        **dict.fromkeys(["", " ", "12", "m", "5m1h", "1m1m", "1.5h", "-3s", "4 m", "2w", "1h!"]),
    },
}

source = read("duration.py")
report(
    {
        name: returns(source, "parse_duration", [([text], want) for text, want in cases.items()])
        for name, cases in CASES.items()
    }
)
