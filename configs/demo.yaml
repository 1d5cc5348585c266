# Runs each demo task's reference solution, so it needs no model, key or network.
name: file_tasks
sandbox:
  # Uses the first provider that works. Some distributions disable the user namespaces that
  # `native` needs. `local` has no isolation: remove it from any config that runs a model.
  provider: [native, docker, local]
agent: {name: oracle}
run:
  dataset: ../datasets/demo
