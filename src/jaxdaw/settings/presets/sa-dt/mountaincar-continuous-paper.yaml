# The SYMPOL paper's network for MountainCarContinuous, and a tree cloned from it.
base: _paper.yaml
env: MountainCarContinuous-v0
agent:
  tree: {per_action: true}
  teacher:
    envs: 15
    rollout_ticks: 512
    epochs: 2
    gamma: 0.999
    gae_lambda: 0.95
    entropy_bonus: 0.1
    value_weight: 0.25
    normalise_advantages: true
    minibatch_size: 512
    actor: {hidden: [240, 240], initialiser: orthogonal}
    critic: {hidden: [240, 240]}
    actor_optimiser: {learning_rate: 4.79e-3, max_gradient_norm: 0.1}
    critic_optimiser: {learning_rate: 1.16e-3, max_gradient_norm: 0.1}
