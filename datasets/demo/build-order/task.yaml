metadata: {category: algorithms}
checks:
  - name: needs exactly one rule for each name
    reward: 0.5
    files:
      order.py: |
        import sys

        needs = {line.split(":")[0]: set(line.split()[1:]) for line in sys.stdin}
        order = []
        while ready := [name for name in needs if name not in order and needs[name] <= set(order)]:
            order.append(min(ready))
        print("\n".join(order) if len(order) == len(needs) else "cycle")
  - name: always reports a cycle
    reward: 0
    files:
      order.py: |
        print("cycle")
