from grading import PYTHON, read, report, run

# The cycle shares a group with an order, so always printing "cycle" earns nothing.
CASES = {
    "ties": {"app: net db\nnet:\ndb: zlib\nzlib:\nweb:\nauth: net\n": "net auth web zlib db app"},
    "implied names": {"kit: nut bolt\nbolt: steel\n": "nut steel bolt kit"},
    "repeated rules": {"a: z\nb: c\na: b\nc:\nz:\n": "c b z a"},
    "cycles": {"ok:\nx: y\ny: z\nz: x\n": "cycle", "p: q r\nq: s\nr: s\ns:\n": "s q r p"},
}


def prints(rules: str, names: str) -> bool:
    output = run([*PYTHON, "order.py"], {"order.py": read("order.py")}, rules)
    return output.splitlines() == names.split()


report({name: all(prints(*case) for case in cases.items()) for name, cases in CASES.items()})
