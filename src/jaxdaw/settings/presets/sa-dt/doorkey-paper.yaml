# The SYMPOL paper's network for DoorKey-5x5, and a tree cloned from it.
base: _paper.yaml
env: MiniGrid-DoorKey-5x5-v0
agent:
  teacher:
    envs: 8
    rollout_ticks: 256
    epochs: 7
    gamma: 0.9
    gae_lambda: 0.9
    entropy_bonus: 0.1
    value_weight: 0.5
    normalise_advantages: true
    minibatch_size: 256
    actor: {hidden: [169]}
    critic: {hidden: [169]}
    actor_optimiser: {learning_rate: 4.13e-4, max_gradient_norm: 0.1}
    critic_optimiser: {learning_rate: 4.51e-4, max_gradient_norm: 0.1}
