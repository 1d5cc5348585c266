# yaml-language-server: $schema=unirun.schema.json

# The defaults of every task. A task's own task.yaml overrides them.
name: file_tasks
agent:
  name: react
  # model: {temperature: 0.7}
max_turns: 16
timeout: 600 # the agent's time limit, in seconds

# With no image, sandboxes use this machine's programs, and fall back to Docker.
sandbox:
  # image: python:3.12-slim
  network: false

# Each of these is also a flag, such as --samples.
run:
  dataset: tasks
  samples: 1
  concurrency: 8
  # base_url: http://localhost:8000/v1
  # model: NAME
