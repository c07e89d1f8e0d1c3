# PPO with a memory, for an unfamiliar small task. Add --env.
base: ppo
steps: 1_000_000
agent: {memory: lru, envs: 16, epochs: 4, entropy_bonus: 0.003}
