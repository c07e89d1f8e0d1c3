# Pong's network and replay on a game that takes minutes.
base: dqn/pong
env: benchmarks.pixel_catch:PixelCatch
steps: 16_000
eval_episodes: 20
agent:
  gamma: 0.9
  prefill_steps: 1000
  target_updates: 50
  epsilon_end: 0.1
  epsilon_steps: 6000
  optimiser: {learning_rate: 5e-4, final_rate_share: 0.1}
  replay: {capacity: 8000}
