# Improves on a log of discrete actions. Add --data.
agent: {name: cql}
steps: 30_000
