metadata: {category: text}
max_turns: 8
grader: {entrypoint: grade.sh, score: exit_code}
checks:
  - name: misses a parcel
    reward: 0
    files:
      lost.txt: |
        P1849
        P3166
        P3273
        P5080
