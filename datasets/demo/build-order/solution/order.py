"""Print a build order for the rules on standard input."""

import sys

needs = {}
for line in sys.stdin:
    target, _, rest = line.partition(":")
    needs.setdefault(target.strip(), set()).update(rest.split())
    for name in rest.split():
        needs.setdefault(name, set())

order = []
while ready := [name for name in needs if name not in order and needs[name] <= set(order)]:
    order.append(min(ready))
print("\n".join(order) if len(order) == len(needs) else "cycle")
