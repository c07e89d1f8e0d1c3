# The SYMPOL paper's network for LunarLander, and a tree cloned from it.
base: _paper.yaml
env: LunarLander-v3
agent:
  teacher:
    envs: 13
    rollout_ticks: 512
    epochs: 8
    gamma: 0.999
    gae_lambda: 0.9
    entropy_bonus: 0.1
    value_weight: 0.5
    normalise_advantages: false
    minibatch_size: 128
    observation_centres: [0, 0, 0, 0, 0, 0, 1, 1]
    observation_widths: [1.5, 1.5, 5, 5, 3.14, 5, 0.5, 0.5]
    actor: {hidden: [46, 46, 46]}
    critic: {hidden: [46, 46, 46]}
    actor_optimiser: {learning_rate: 5.87e-4, max_gradient_norm: 0.5}
    critic_optimiser: {learning_rate: 3.26e-3, max_gradient_norm: 0.5}
