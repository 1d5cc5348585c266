# Runs a model on the demo tasks. Pass --base-url and --model; the key comes from OPENAI_API_KEY.
name: file_tasks
agent:
  name: react
  tools:
    - name: str_replace_editor
    - {name: stateful_shell, command_timeout: 60}
    - name: submit
max_turns: 24
timeout: 900
run:
  dataset: ../datasets/demo
  concurrency: 8
