# The SYMPOL paper's network for LavaGapS7, and a tree cloned from it.
base: _paper.yaml
env: MiniGrid-LavaGapS7-v0
agent:
  teacher:
    envs: 12
    rollout_ticks: 128
    epochs: 8
    gamma: 0.9
    gae_lambda: 0.95
    entropy_bonus: 0.1
    value_weight: 0.75
    normalise_advantages: true
    minibatch_size: 512
    actor: {hidden: [28]}
    critic: {hidden: [28]}
    actor_optimiser: {learning_rate: 3.04e-4, max_gradient_norm: 0.5}
    critic_optimiser: {learning_rate: 5.67e-4, max_gradient_norm: 0.5}
