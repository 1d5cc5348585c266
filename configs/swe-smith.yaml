# SWE-smith: a model fixes added bugs. Pass --base-url and --model, or --agent oracle.
# `unirun prepare swe-smith` writes the rows; see docs/swe-training-sets.md.
name: swe_smith
# A Python environment with swesmith. Rows whose parser is `pytest_verbose` run without it.
harness: ../data/swesmith
sandbox:
  provider: docker
  # To pull from a mirror:
  # image_map: {from: "swebench/**", to: "registry.example.com/swebench/**"}
# Leave out {instance_id} and {repo}, which name the working commit and the kind of bug.
prompt_template:
  - role: user
    content: |
      Resolve this issue in the project in /testbed.

      <issue>
      {problem_statement}
      </issue>

      There is no network, and the dependencies are installed. Change the source so that the issue
      is fixed and nothing else breaks; tests that you can't see will check both. Then call submit.
agent:
  name: react
  tools:
    - name: str_replace_editor
    - name: stateful_shell
      command_timeout: 180
      env_vars: {PAGER: cat, GIT_PAGER: cat}
    - name: submit
max_turns: 100
timeout: 3600
run:
  concurrency: 4
  dataset: ../data/swe-smith.jsonl
