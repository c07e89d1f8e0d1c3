# The SYMPOL paper's network for DistShift1, and a tree cloned from it.
base: _paper.yaml
env: MiniGrid-DistShift1-v0
agent:
  teacher:
    envs: 10
    rollout_ticks: 128
    epochs: 7
    gamma: 0.99
    gae_lambda: 0.99
    entropy_bonus: 0.1
    value_weight: 0.5
    normalise_advantages: true
    minibatch_size: 256
    actor: {hidden: [158, 158]}
    critic: {hidden: [158, 158]}
    actor_optimiser: {learning_rate: 2.58e-4, max_gradient_norm: 0.1}
    critic_optimiser: {learning_rate: 9.51e-4, max_gradient_norm: 0.1}
