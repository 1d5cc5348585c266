name: file_tasks
sandbox:
  provider: wrapper
  sandbox_kwargs: {command: [nice, -n, "19"]}
agent: oracle
run: {dataset: custom_provider.jsonl}
