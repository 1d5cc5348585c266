from grading import read, report, returns

# A query can loop for ever, so it runs in a child like any other submitted code.
RUNNER = """
import sqlite3

def select(query, names, loans):
    db = sqlite3.connect(":memory:")
    db.execute("CREATE TABLE members (id INTEGER PRIMARY KEY, name TEXT)")
    db.execute("CREATE TABLE loans (id INTEGER PRIMARY KEY, member_id, due TEXT, returned TEXT)")
    db.executemany("INSERT INTO members VALUES (?, ?)", enumerate(names, 1))
    db.executemany("INSERT INTO loans VALUES (NULL, ?, ?, ?)", loans)
    return db.execute(query).fetchall()
"""
LOANS = [
    (1, "2024-03-10", "2024-03-11"),
    (1, "2024-04-02", "2024-04-02"),
    (1, "2024-07-01", None),
    (2, "2024-06-30", None),
    (2, "2024-01-15", "2024-02-20"),
    (3, "2024-05-05", None),
    (3, "2024-08-01", None),
]


def gives(names: list[str], loans: object, rows: list[list[object]]) -> bool:
    return returns(RUNNER, "select", [([read("query.sql"), names, loans], rows)])


report(
    {
        "counts and order": gives(
            ["Uma", "Wen", "Ivo"], LOANS, [["Wen", 2], ["Ivo", 1], ["Uma", 1]]
        ),
        "namesakes and members with none": gives(
            ["Sam", "Sam", "Noor", "Ada", "Kit"],
            [*LOANS, (5, "2024-02-02", "2024-01-30")],
            [["Sam", 2], ["Noor", 1], ["Sam", 1], ["Ada", 0], ["Kit", 0]],
        ),
    }
)
