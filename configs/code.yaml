# Programming problems: the last code block of one reply is run on hidden cases.
# Pass rows of LiveCodeBench, TACO, APPS, CodeContests, DeepCoder, NeMo Gym or verl to --dataset, and
# then --base-url and --model, or --agent oracle. See docs/code.md.
name: code
language: python
checker: livecodebench
case_timeout: 6
# For an agent that writes and tries its program in a workspace:
# file: solution.py
agent: {name: react}
run:
  concurrency: 64
  dataset: ../datasets/code.jsonl
