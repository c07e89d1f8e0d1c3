# The tape LRU of Morad et al. (2024): after 100 random episodes, one update on 1,000 steps for each episode of 103.
env: popgym/RepeatPreviousEasy
env_options: {num_decks: 2, k: 10}
steps: 25_750
eval_steps: 25_750
agent:
  name: recurrent-dqn
  memory: {kind: lru, size: 128, layers: 2, min_radius: 0}
  network: {width: 256, head_layers: 2}
  inputs: {previous_action: false}
  envs: 1
  batch_steps: 1000
  capacity: 4_000_000
  prefill_steps: 10_300
  update_ticks: 103
  gamma: 0.5
  n_step: 1
  loss: huber
  normalise_rewards: false
  target_blend: 0.005
  rate_warmup_updates: 200
  epsilon_start: 0.2
  epsilon_end: 0.1
  optimiser: {learning_rate: 1e-4, final_rate_share: 1, max_gradient_norm: 0.01}
