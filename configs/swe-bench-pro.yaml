# SWE-bench Pro: a model fixes real issues. Pass --base-url and --model, or --agent oracle.
# `unirun prepare swe-bench-pro` writes the rows; see docs/swe-training-sets.md.
name: swe_bench_pro
# A checkout of scaleapi/SWE-bench_Pro-os, for its log parsers.
harness: ../data/SWE-bench_Pro-os
sandbox:
  provider: docker
  # To pull from a mirror:
  # image_map: {from: "jefzda/**", to: "registry.example.com/jefzda/**"}
# Leave out {instance_id} and {dockerhub_tag}, which hold the hash of the fix.
prompt_template:
  - role: user
    content: |
      Resolve this issue in the project {repo}, which is in /app.

      <issue>
      {problem_statement}
      </issue>

      <requirements>
      {requirements}
      </requirements>

      <interface>
      {interface}
      </interface>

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
  dataset: ../data/swe-bench-pro.jsonl
