# Improves on a log, with discrete or continuous actions. Add --data.
agent: {name: iql}
steps: 30_000
