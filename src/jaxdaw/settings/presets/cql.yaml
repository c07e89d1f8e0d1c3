# Improves on the behaviour in a dataset of discrete actions. Add --data.
agent: {name: cql}
steps: 30_000
