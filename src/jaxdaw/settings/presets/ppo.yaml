# PPO for an unfamiliar small task. Add --env.
agent: {name: ppo}
steps: 500_000
