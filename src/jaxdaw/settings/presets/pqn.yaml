# PQN for an unfamiliar small task with discrete actions. Add --env.
agent: {name: pqn}
steps: 500_000
