# SWE-rebench V2: a model fixes real issues. Pass --base-url and --model, or --agent oracle.
# `unirun prepare swe-rebench-v2` writes the rows; see docs/swe-training-sets.md.
name: swe_rebench
# A checkout of SWE-rebench/SWE-rebench-V2, for its log parsers.
harness: ../data/SWE-rebench-V2
sandbox:
  provider: docker
  # To pull from a mirror:
  # image_map: {from: "swerebenchv2/**", to: "registry.example.com/swerebenchv2/**"}
prompt_template:
  - role: user
    content: |
      Resolve this issue in the project {repo}, which is in the current directory.

      <issue>
      {problem_statement}
      </issue>

      <interface>
      {interface}
      </interface>

      There is no network, and the dependencies are installed. Change the source so that the issue
      is fixed and nothing else breaks; tests that you can't see will check both. Remove any tests that
      you add, since the set of passing tests must be exactly the expected one. Then call submit.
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
  dataset: ../data/swe-rebench-v2.jsonl
