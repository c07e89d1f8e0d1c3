# The SYMPOL paper's network for CartPole, and a tree cloned from it.
base: _paper.yaml
env: CartPole-v1
agent:
  teacher:
    envs: 13
    rollout_ticks: 128
    epochs: 7
    gamma: 0.999
    gae_lambda: 0.9
    entropy_bonus: 0.2
    value_weight: 0.25
    normalise_advantages: false
    minibatch_size: 256
    actor: {hidden: [139, 139]}
    critic: {hidden: [139, 139]}
    actor_optimiser: {learning_rate: 1.42e-3, max_gradient_norm: 1}
    critic_optimiser: {learning_rate: 2.77e-3, max_gradient_norm: 1}
