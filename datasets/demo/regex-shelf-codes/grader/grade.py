from grading import read, report, returns

# A pattern can backtrack for ever, so it runs in a child like any other submitted code.
RUNNER = """
import re

def accepted(pattern, codes):
    return [code for code in codes if re.fullmatch(pattern, code)]
"""
VALID = ["AZ-01-1", "HJN-48-6", "PQ-10-4/L", "WXY-39-2/R", "MM-40-5", "CE-29-3"]
INVALID = {
    "shape": ["", "A-12-3", "ABCD-12-3", "ab-12-3", "AB12-3", "AB-12-3 ", "AB-12"],
    "zone": ["AI-12-3", "OB-12-3", "ABO-12-3", "A1-12-3"],
    "numbers": ["AB-00-3", "AB-49-3", "AB-50-3", "AB-7-3", "AB-12-0", "AB-12-7", "AB-12-11"],
    "side": ["AB-12-3/", "AB-12-3L", "AB-12-3/X", "AB-12-3/LR", "AB-12-3/|", "AB-12-3/L/R"],
}

pattern = read("pattern.txt").strip()
# Every group has valid and invalid codes, so matching everything or nothing earns nothing.
report(
    {
        name: returns(RUNNER, "accepted", [([pattern, sorted(VALID + codes)], sorted(VALID))])
        for name, codes in INVALID.items()
    }
)
