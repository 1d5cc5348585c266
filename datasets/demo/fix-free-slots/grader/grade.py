from grading import read, report, returns

# Each group pairs a bug with behaviour that already worked, so untouched code passes neither.
CASES: dict[str, list[tuple[list[object], object]]] = {
    "nested meetings": [
        ([540, 1020, [[600, 800], [630, 660]]], [[540, 600], [800, 1020]]),
        ([0, 100, [[50, 60], [10, 90], [20, 30]]], [[0, 10], [90, 100]]),
        ([480, 600, []], [[480, 600]]),
    ],
    "meetings after closing": [
        ([540, 1020, [[1080, 1140]]], [[540, 1020]]),
        ([0, 100, [[130, 140], [80, 110]]], [[0, 80]]),
        ([0, 100, [[40, 60], [0, 40]]], [[60, 100]]),
    ],
}

source = read("slots.py")
report({name: returns(source, "free_slots", cases) for name, cases in CASES.items()})
