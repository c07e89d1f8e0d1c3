# DQN for an unfamiliar small task with discrete actions. Add --env.
agent: {name: dqn}
steps: 200_000
