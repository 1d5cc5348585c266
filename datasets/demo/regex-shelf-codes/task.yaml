metadata: {category: regex}
checks:
  - name: ignores the ranges
    reward: 0.5
    files:
      pattern.txt: |
        [A-Z]{2,3}-[0-9]{2}-[0-9](/[LR])?
  - name: matches everything
    reward: 0
    files:
      pattern.txt: |
        .*
