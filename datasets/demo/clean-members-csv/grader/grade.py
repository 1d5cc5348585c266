import csv

from grading import read, report

EXPECTED = [
    ["name", "email", "joined"],
    ["Amara Okafor", "amara@example.org", "2023-03-14"],
    ["Bo Lindqvist", "bo.l@example.com", "2022-11-02"],
    ["Diaz, Carmen", "carmen@example.net", "2024-01-09"],
    ["Farid Haddad", "farid@example.com", "2021-07-30"],
    ["Mei Tanaka", "mei@example.org", "2023-12-05"],
    ["Zoë Martin", "zoe@example.net", "2022-05-06"],
]

try:
    rows = [row for row in csv.reader(read("clean.csv").splitlines()) if row]
except csv.Error:
    rows = []
report(
    {
        "the right emails in order": [row[1:2] for row in rows] == [row[1:2] for row in EXPECTED],
        "every field clean": rows == EXPECTED,
    }
)
