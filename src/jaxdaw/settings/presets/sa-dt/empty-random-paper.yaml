# The SYMPOL paper's network for Empty-Random-6x6, and a tree cloned from it.
base: _paper.yaml
env: MiniGrid-Empty-Random-6x6-v0
agent:
  teacher:
    envs: 13
    rollout_ticks: 512
    epochs: 5
    gamma: 0.99
    gae_lambda: 0.95
    entropy_bonus: 0.1
    value_weight: 0.5
    normalise_advantages: false
    minibatch_size: 64
    actor: {hidden: [112, 112, 112]}
    critic: {hidden: [112, 112, 112]}
    actor_optimiser: {learning_rate: 2.20e-4, max_gradient_norm: 0.1}
    critic_optimiser: {learning_rate: 1.02e-3, max_gradient_norm: 0.1}
