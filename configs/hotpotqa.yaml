# Sample HotpotQA rows in Uni-Agent's format. Pass --dataset for the real ones. To run a model, add:
#   --agent react --base-url URL --model NAME
name: hotpotqa
agent: {name: oracle}
run:
  dataset: ../datasets/hotpotqa.jsonl
