# DQN with a memory, on tapes, for an unfamiliar small task. Add --env.
agent: {name: recurrent-dqn}
steps: 300_000
