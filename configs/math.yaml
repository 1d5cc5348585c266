# Math questions, scored by math-verify: python3 -m pip install 'math-verify>=0.9,<0.10'
# Pass rows of GSM8K, MATH, DAPO or verl to --dataset, and then --base-url and --model, or
# --agent oracle. See docs/math.md.
name: answer
scorer: math
agent: {name: react}
run:
  concurrency: 64
  dataset: ../datasets/math.jsonl
