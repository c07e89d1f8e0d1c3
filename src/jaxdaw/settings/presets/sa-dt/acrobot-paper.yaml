# The SYMPOL paper's network for Acrobot, and a tree cloned from it.
base: _paper.yaml
env: Acrobot-v1
agent:
  teacher:
    envs: 12
    rollout_ticks: 512
    epochs: 9
    gamma: 0.99
    gae_lambda: 0.9
    entropy_bonus: 0
    value_weight: 0.5
    normalise_advantages: true
    minibatch_size: 256
    actor: {hidden: [185, 185]}
    critic: {hidden: [185, 185]}
    actor_optimiser: {learning_rate: 2.19e-4, max_gradient_norm: 1}
    critic_optimiser: {learning_rate: 4.59e-3, max_gradient_norm: 1}
