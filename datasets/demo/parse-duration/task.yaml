metadata: {category: parsing}
checks:
  - name: lower case only, and accepts anything
    reward: 0.5
    files:
      duration.py: |
        import re

        def parse_duration(text):
            sizes = {"d": 86400, "h": 3600, "m": 60, "s": 1}
            return sum(int(n) * sizes[unit] for n, unit in re.findall("([0-9]+)([dhms])", text))
  - name: rejects everything
    reward: 0
    files:
      duration.py: |
        def parse_duration(text):
            return None
