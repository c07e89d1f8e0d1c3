format: 2
release: 0.2.0
env: /tmp/stored-simulator
env_options:
  episode_steps: 8
scenarios: null
against: null
rebalance_steps: null
track:
- temp=2.0
sum_limit: 50.0
lags: 1
rate_limit: []
limits:
- sum(kwh) <= 30
data: null
columns:
  episode: episode
  step: step
  features: []
  action: []
  reward: reward
  terminated: terminated
  truncated: truncated
data_actions: auto
data_ends: auto
held_out_share: 0.2
estimate_updates: 15000
teacher: null
fallback: null
onnx:
  output: null
  gives: auto
init_from: null
init_seed: null
steps: 512
schedule_steps: null
seed: 0
seeds: 1
log_steps: 256
eval_steps: 512
eval_episodes: 2
eval_episode_steps: 1048576
eval_least_steps: 0
eval_greedy: true
keep_best: true
main_policy: winner
stop_at_return: null
checkpoint_replay: true
checkpoint_seconds: 60.0
device: auto
env_workers: null
env_info: []
action_masks: true
outputs_at_evaluations: false
tensorboard: false
wandb: false
wandb_project: jaxdaw
wandb_name: null
wandb_group: null
wandb_tags: []
debug: false
on_host: {}
on_track: {}
on_simulator: {}
task_clips: []
python_objects: []
agent:
  name: ppo
  envs: 2
  rollout_ticks: 8
  rollout_doublings: 0
  epochs: 8
  minibatches: 2
  minibatch_size: null
  accumulate: 1
  batch_doublings: 0
  gamma: 0.99
  rewards:
    clip: null
    end_at_lost_life: false
  gae_lambda: 0.95
  clip: 0.2
  value_clip: null
  value_weight: 1.0
  target_kl: null
  entropy_bonus: 0.01
  final_entropy_share: 1.0
  initial_std: 0.6
  scale_advantages: true
  normalise_advantages: false
  normalise_observations: true
  scale_by_bounds: false
  observation_centres: []
  observation_widths: []
  normalise_rewards: true
  centre_rewards: true
  scaled_reward_clip: null
  plateau_share: null
  plateau_patience: 3
  plateau_factor: 0.5
  averaged_share: null
  shrink_and_perturb: true
  memory:
    kind: none
  inputs:
    previous_action: true
    previous_reward: false
    first_marker: true
  gradients_through_time: true
  actor:
    kind: mlp
    hidden:
    - 4
    activation: tanh
    initialiser: orthogonal
    shared_bias: false
    convolutions: true
    cnn: auto
    layer_norm: false
    precision: float32
    fourier_features: 0
    fourier_scale: 20.0
  critic:
    kind: mlp
    hidden:
    - 4
    activation: tanh
    initialiser: orthogonal
    shared_bias: false
    convolutions: true
    cnn: auto
    layer_norm: false
    precision: float32
    fourier_features: 0
    fourier_scale: 20.0
  shared_trunk: false
  actor_optimiser:
    kind: adam
    learning_rate: 0.001
    final_rate_share: 0.0
    curve: line
    halving_share: null
    max_gradient_norm: null
    weight_decay: null
    epsilon: 1.0e-05
    square_decay: 0.9999
  critic_optimiser:
    kind: adam
    learning_rate: 0.001
    final_rate_share: 0.0
    curve: line
    halving_share: null
    max_gradient_norm: null
    weight_decay: null
    epsilon: 1.0e-05
    square_decay: 0.999
