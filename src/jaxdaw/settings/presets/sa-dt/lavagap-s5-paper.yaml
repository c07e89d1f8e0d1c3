# The SYMPOL paper's network for LavaGapS5, and a tree cloned from it.
base: _paper.yaml
env: MiniGrid-LavaGapS5-v0
agent:
  teacher:
    envs: 8
    rollout_ticks: 512
    epochs: 9
    gamma: 0.99
    gae_lambda: 0.95
    entropy_bonus: 0.1
    value_weight: 0.25
    normalise_advantages: false
    minibatch_size: 128
    actor: {hidden: [76]}
    critic: {hidden: [76]}
    actor_optimiser: {learning_rate: 1.81e-3, max_gradient_norm: 1}
    critic_optimiser: {learning_rate: 3.04e-3, max_gradient_norm: 1}
