# Plain DQN on Pong: the Nature network, one environment, batch 32, an update every 4 steps.
env: atari/Pong
steps: 2200
log_steps: 200
eval_steps: 2200
eval_episodes: 1
eval_episode_steps: 100
checkpoint_replay: false
agent:
  name: dqn
  envs: 1
  rewards: {clip: 1}
  normalise_rewards: false
  double: false
  duelling: false
  n_step: 1
  loss: huber
  batch_size: 32
  update_ticks: 4
  prefill_steps: 200
  target_updates: 250
  network: {hidden: [512]}
  optimiser: {learning_rate: 1e-4, final_rate_share: 1, max_gradient_norm: 10}
  replay: {capacity: 10_000}
