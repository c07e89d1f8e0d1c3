# The SYMPOL paper's network for MountainCar, and a tree cloned from it.
base: _paper.yaml
env: MountainCar-v0
agent:
  teacher:
    envs: 10
    rollout_ticks: 128
    epochs: 6
    gamma: 0.999
    gae_lambda: 0.9
    entropy_bonus: 0.1
    value_weight: 0.25
    normalise_advantages: true
    minibatch_size: 512
    actor: {hidden: [144, 144, 144]}
    critic: {hidden: [144, 144, 144]}
    actor_optimiser: {learning_rate: 1.27e-4, max_gradient_norm: 1000}
    critic_optimiser: {learning_rate: 7.34e-3, max_gradient_norm: 1000}
