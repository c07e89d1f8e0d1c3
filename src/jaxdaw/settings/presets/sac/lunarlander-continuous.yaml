# SAC on LunarLander with continuous engines (the box2d extra).
base: sac
env: LunarLanderContinuous-v3
steps: 300_000
agent: {envs: 2, n_step: 3, prefill_steps: 5000, optimiser: {learning_rate: 7e-4}}
