# A soft tree, which is also scored once made plain. Add --env.
base: ppo
agent:
  actor: {kind: soft, depth: 5}
  actor_optimiser: {learning_rate: 1e-2}
