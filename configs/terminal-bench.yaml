# Uni-Agent's terminal_bench rows, in Parquet or JSONL: pass the file to --dataset. Then pass
# --base-url and --model, or --agent oracle to run the reference solutions.
name: terminal_bench
agent: {name: react}
run:
  dataset: ../datasets/terminal-bench.jsonl
  concurrency: 4
