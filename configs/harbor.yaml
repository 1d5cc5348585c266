# Harbor task directories, such as Terminal-Bench's: pass their directory to --dataset. Then pass
# --base-url and --model, or --agent oracle to run the reference solutions.
name: harbor
agent: {name: react}
prompt_template:
  - role: system
    content: >-
      You work in a Linux container, through the tools that you are given. Nobody can answer
      questions. Check your work, leave running whatever the task needs, and then call submit.
  - {role: user, content: "{instruction}"}
# Host environment variables that a task may request with ${NAME}.
host_env: []
run:
  dataset: ../datasets/harbor
  concurrency: 4
