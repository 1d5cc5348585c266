# Runs each demo task's reference solution, so it needs no model, key or network.
name: file_tasks
sandbox:
  # The first that works here. Some distributions forbid the user namespaces that `native` needs,
  # and `local` has no isolation: leave it out of any config that runs a model.
  provider: [native, docker, local]
agent: {name: oracle}
run:
  dataset: ../datasets/demo
