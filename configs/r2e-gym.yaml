# R2E-Gym: a model repeats real fixes. Pass --base-url and --model, or --agent oracle.
# `unirun prepare r2e-gym` writes the rows; see docs/swe-training-sets.md.
name: r2e_gym
sandbox:
  provider: docker
  # To pull from a mirror:
  # image_map: {from: "namanjain12/**", to: "registry.example.com/namanjain12/**"}
# Leave out {instance_id}, {commit_hash} and {docker_image}, which hold the hash of the fix.
prompt_template:
  - role: user
    content: |
      Resolve this issue in the Python project {repo_name}, which is in /testbed.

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
  dataset: ../data/r2e-gym.jsonl
