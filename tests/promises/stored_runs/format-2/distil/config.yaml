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
  name: distil
  teacher_share: 0.6
  refine_share: 0.25
  rounds: 1
  samples: 32
  labels: greedy
  tree:
    max_nodes: 7
    max_depth: 16
    per_action: false
    threshold_rate: 0.0002
    leaf_rate: 0.01
  teacher:
    envs: 2
    rollout_ticks: 8
    rollout_doublings: 0
    epochs: 1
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
    normalise_advantages: true
    normalise_observations: true
    scale_by_bounds: false
    observation_centres: []
    observation_widths: []
    normalise_rewards: true
    plateau_share: null
    plateau_patience: 3
    plateau_factor: 0.5
    averaged_share: null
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
      precision: float32
      fourier_features: 0
      fourier_scale: 20.0
    actor_optimiser:
      kind: adam
      learning_rate: 0.001
      final_rate_share: 0.0
      curve: line
      halving_share: null
      max_gradient_norm: 0.5
      weight_decay: null
      epsilon: 1.0e-05
      square_decay: 0.999
    critic_optimiser:
      kind: adam
      learning_rate: 0.001
      final_rate_share: 0.0
      curve: line
      halving_share: null
      max_gradient_norm: 0.5
      weight_decay: null
      epsilon: 1.0e-05
      square_decay: 0.999
