# Copies what a log did. Add --data.
agent: {name: bc}
steps: 10_000
