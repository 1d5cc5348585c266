# Questions with no workspace, so no sandbox starts. To run a model, add:
#   --agent react --base-url URL --model NAME
name: answer
agent: {name: oracle}
run:
  dataset: ../datasets/questions.csv
