# The SYMPOL paper's network for Pendulum, and a tree cloned from it.
base: _paper.yaml
env: Pendulum-v1
agent:
  tree: {per_action: true}
  teacher:
    envs: 8
    rollout_ticks: 512
    epochs: 2
    gamma: 0.99
    gae_lambda: 0.95
    entropy_bonus: 0.1
    value_weight: 0.25
    normalise_advantages: true
    minibatch_size: 128
    initial_std: 0.5  # Actions are learned in units of 2.
    actor: {hidden: [75, 75], initialiser: orthogonal}
    critic: {hidden: [75, 75]}
    actor_optimiser: {learning_rate: 3.68e-4, max_gradient_norm: 1000}
    critic_optimiser: {learning_rate: 1.94e-3, max_gradient_norm: 1000}
