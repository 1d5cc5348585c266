name: sort
sandbox: {provider: [native, local]}
agent: oracle
run: {dataset: own_verification.jsonl}
