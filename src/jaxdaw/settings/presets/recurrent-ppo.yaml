# PPO with a memory, for an unfamiliar small task. Add --env.
base: ppo
agent: {memory: lru, envs: 16, epochs: 4}
