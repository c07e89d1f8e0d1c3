# Copies the actions in a dataset. Add --data.
agent: {name: bc}
steps: 10_000
