# For rows from `unirun prepare humaneval` and `unirun prepare mbpp`. Pass them to --dataset,
# and either --agent oracle, or --base-url URL --model NAME.
name: file_tasks
agent: {name: react}
max_turns: 12
timeout: 600
