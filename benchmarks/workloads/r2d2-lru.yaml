# R2D2 with the network of tape-lru and the published sequences. benchmarks/speed.py counts its operations.
env: popgym/RepeatFirstMedium
steps: 25_600
eval_steps: 25_600
agent:
  name: r2d2
  memory: {kind: lru, size: 128, layers: 2}
  network: {width: 256, head_layers: 2}
  envs: 16
  sequence_steps: 80
  overlap_steps: 40
  burn_in_steps: 40
  batch_size: 16
  capacity: 1_000_000
  prefill_steps: 12_800
  update_ticks: 16
  normalise_rewards: false
  rescale_values: true
  priority_exponent: 0.9
  importance_start: 0.6
  importance_end: 0.6
  optimiser: {learning_rate: 1e-4, final_rate_share: 1, max_gradient_norm: 1}
