# SWE-bench Multilingual: a model fixes real issues. Pass --base-url and --model, or --agent oracle.
# `unirun prepare swe-bench-multilingual` writes the rows; see docs/swe-bench.md.
name: swe_bench_multilingual
sandbox:
  provider: docker
  # To pull from a mirror:
  # image_map: {from: "swebench/**", to: "registry.example.com/swebench/**"}
prompt_template:
  - role: user
    content: |
      Resolve this issue in the project {repo}, which is in /testbed.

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
      command_timeout: 600
      env_vars: {PAGER: cat, GIT_PAGER: cat}
    - name: submit
max_turns: 100
timeout: 3600
run:
  concurrency: 4
  dataset: ../data/swe-bench-multilingual.jsonl
