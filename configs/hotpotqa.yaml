# Uni-Agent's HotpotQA rows, as they are. Give --dataset for the real ones; to ask a model, add:
#   --agent react --base-url URL --model NAME
name: hotpotqa
agent: {name: oracle}
run:
  dataset: ../datasets/hotpotqa.jsonl
