# Double DQN: one environment, 64-64 ReLU, Adam, batch 64, one update a step, uniform replay of 50,000.
env: CartPole-v1
steps: 100_000
eval_steps: 100_000
agent:
  name: dqn
  envs: 1
  duelling: false
  n_step: 1
  batch_size: 64
  prefill_steps: 1000
  target_updates: 200
  normalise_observations: false
  normalise_rewards: false
  network: {hidden: [64, 64]}
  optimiser: {learning_rate: 3e-4, final_rate_share: 1, max_gradient_norm: null}
  replay: {capacity: 50_000}
