format: 1
release: 0.2.0
env: CartPole-v1
env_options: {}
teacher: null
init_from: null
init_seed: null
steps: 128
schedule_steps: null
seed: 0
seeds: 1
log_steps: 64
eval_steps: 128
eval_episodes: 2
eval_episode_steps: 30000
eval_least_steps: 0
eval_greedy: true
keep_best: true
stop_at_return: null
checkpoint_replay: true
checkpoint_seconds: 60.0
device: auto
env_workers: 0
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
python_objects: []
agent:
  name: tandem
  envs: 2
  gamma: 0.99
  rewards:
    clip: null
    end_at_lost_life: false
  batch_size: 4
  update_ticks: 1
  prefill_steps: 16
  target_updates: 100
  capacity: 32
  episode_steps: 64
  epsilon_start: 1.0
  epsilon_end: 0.05
  epsilon_share: 0.3
  eval_epsilon: 0.01
  normalise_observations: true
  observation_centres: []
  observation_widths: []
  active:
    loss: double_q
    error_clip: null
    quantiles: null
    network:
      hidden:
      - 4
      activation: relu
      initialiser: lecun
      shared_bias: false
      convolutions: true
      precision: float32
      fourier_features: 0
      fourier_scale: 20.0
    optimiser:
      kind: adam
      learning_rate: 0.001
      final_rate_share: 0.05
      curve: line
      halving_share: null
      max_gradient_norm: null
      weight_decay: null
      epsilon: 0.0003125
      square_decay: 0.999
  passive:
    loss: double_q
    error_clip: null
    quantiles: null
    network:
      hidden:
      - 4
      activation: relu
      initialiser: lecun
      shared_bias: false
      convolutions: true
      precision: float32
      fourier_features: 0
      fourier_scale: 20.0
    optimiser:
      kind: adam
      learning_rate: 0.001
      final_rate_share: 0.05
      curve: line
      halving_share: null
      max_gradient_norm: null
      weight_decay: null
      epsilon: 0.0003125
      square_decay: 0.999
  training: active_passive
  same_start: false
  tied_layers: 0
  passive_capacity: null
  passive_updates: 1
  own_data_share: null
  fork:
    kind: none
    share: 0.25
    epsilon: null
    day_steps: 10000
