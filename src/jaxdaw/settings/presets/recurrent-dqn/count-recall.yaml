# Count the red and the black cards.
base: _task.yaml
env: popgym/CountRecallEasy
steps: 600_000
agent: {gamma: 0, n_step: 1, memory: ffm, inputs: {previous_action: false}, network: {head_layers: 2}}
