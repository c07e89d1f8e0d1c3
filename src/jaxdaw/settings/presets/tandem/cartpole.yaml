# The tandem effect on CartPole. It needs a narrow network and a small replay.
base: _task.yaml
env: CartPole-v1
steps: 300_000
eval_steps: 15_000
agent:
  envs: 1
  update_ticks: 4
  prefill_steps: 500
  target_updates: 50
  capacity: 5000
  episode_steps: 500
  epsilon_end: 0.01
  epsilon_share: 0
  observation_widths: [2.4, 5, 0.262, 6.28]
  active: &learner
    network: {hidden: [16, 16, 16], initialiser: glorot}
    optimiser: {final_rate_share: 1}
  passive: *learner
