sandbox: {provider: [native, local]}
agent: {name: command_first, first_command: sh build.sh}
run: {dataset: custom_agent.jsonl}
