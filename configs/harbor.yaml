# Harbor task directories, such as Terminal-Bench's: give --dataset their folder. Then give
# --base-url and --model, or --agent oracle to run the reference solutions.
name: harbor
agent: {name: react}
prompt_template:
  - role: system
    content: >-
      You work in a Linux container, through the tools that you are given. Nobody can answer
      questions. Check your work, leave running whatever the task needs, and then call submit.
  - {role: user, content: "{instruction}"}
# The host's variables that a task may ask for with ${NAME}.
host_env: []
run:
  dataset: ../datasets/harbor
  concurrency: 4
