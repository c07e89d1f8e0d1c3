# Improves on the behaviour in a dataset, with discrete or continuous actions. Add --data.
agent: {name: iql}
steps: 30_000
