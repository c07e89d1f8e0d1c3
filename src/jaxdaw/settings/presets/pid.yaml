# A control law of a few numbers, found by its return. Add --env, and --track for P, I and D terms.
agent: {name: pid}
steps: 20_000_000
eval_episodes: 100
keep_best: false
# A test would be fitted to the simulator's errors, and take the generations that long episodes leave.
on_simulator:
  agent: {max_tests: 0}
on_host:
  eval_episodes: 20
  steps: 2_000_000
  agent: {envs: 16, population: 16, episodes: 1, heats: 2}
