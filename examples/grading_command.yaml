name: prints
sandbox: {provider: [native, local]}
agent: oracle
run: {dataset: grading_command.jsonl}
