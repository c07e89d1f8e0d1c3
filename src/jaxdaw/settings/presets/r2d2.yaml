# R2D2 for an unfamiliar small task. Add --env.
agent: {name: r2d2, memory: lru}
steps: 300_000
