name: reverse
agent: oracle
run: {dataset: no_workspace.jsonl}
