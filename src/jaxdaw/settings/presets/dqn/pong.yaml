# Double, duelling, 3-step DQN on Pong (the atari extra). Its score is unmeasured.
base: _task.yaml
env: atari/Pong
steps: 2_000_000
eval_episodes: 4
checkpoint_replay: false
agent:
  envs: 4
  rewards: {clip: 1, end_at_lost_life: true}
  loss: huber
  batch_size: 32
  prefill_steps: 10_000
  target_updates: 250
  epsilon_end: 0.01
  epsilon_steps: 150_000
  network: {hidden: [512]}
  optimiser: {learning_rate: 1e-4, final_rate_share: 1, epsilon: 1.5e-4}
  replay: {capacity: 200_000}
