# SWE-Gym: a model fixes real issues. Pass --base-url and --model, or --agent oracle.
# `unirun prepare swe-gym` writes the rows; see docs/swe-training-sets.md.
name: swe_gym
sandbox:
  provider: docker
  # To pull from a mirror:
  # image_map: {from: "xingyaoww/**", to: "registry.example.com/xingyaoww/**"}
prompt_template:
  - role: user
    content: |
      Resolve this issue in the Python project {repo}, which is in /testbed.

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
      # The images activate the project's conda environment in .bashrc.
      env_vars: {BASH_ENV: /root/.bashrc, PAGER: cat, GIT_PAGER: cat}
    - name: submit
max_turns: 100
timeout: 3600
run:
  concurrency: 4
  dataset: ../data/swe-gym.jsonl
