from grading import read, report, run

CASES = {
    "patch": {"patch 0.3.9": "0.3.10", "patch 12.0.41": "12.0.42"},
    "major and minor": {"major 9.8.7": "10.0.0", "minor 2.19.5": "2.20.0"},
    "prefix": {"major v0.6.1": "v1.0.0", "patch v3.2.1": "v3.2.2"},
    "suffix": {"patch 5.0.7-beta.2": "5.0.8", "patch v4.1.3+build-77": "v4.1.4"},
}


def bump(arguments: str) -> str:
    return run(["sh", "bump.sh", *arguments.split()], {"bump.sh": script}).strip()


script = read("bump.sh")
report({name: all(bump(a) == want for a, want in cases.items()) for name, cases in CASES.items()})
