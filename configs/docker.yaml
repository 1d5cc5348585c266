# The demo in containers. To run a model, add: --agent react --base-url URL --model NAME
name: file_tasks
sandbox:
  provider: docker
  image: python:3.12-slim
  memory_mb: 2048
agent: {name: oracle}
run:
  dataset: ../datasets/demo
