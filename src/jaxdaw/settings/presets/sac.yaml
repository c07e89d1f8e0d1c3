# SAC for an unfamiliar small task with continuous actions. Add --env.
agent: {name: sac}
steps: 100_000
