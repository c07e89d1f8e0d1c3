# MazeRL's grid: updates a step, and their size. It keeps the target's period at 50 steps and the pre-fill at one draw.
base: dqn/maze-paper
grid:
  agent:
    - {minibatches: 2, batch_size: 16, target_updates: 100, prefill_steps: 32}
    - {minibatches: 2, batch_size: 32, target_updates: 100, prefill_steps: 64}
    - {minibatches: 2, batch_size: 64, target_updates: 100, prefill_steps: 128}
    - {minibatches: 4, batch_size: 16, target_updates: 200, prefill_steps: 64}
    - {minibatches: 4, batch_size: 32, target_updates: 200, prefill_steps: 128}
    - {minibatches: 4, batch_size: 64, target_updates: 200, prefill_steps: 256}
    - {minibatches: 8, batch_size: 16, target_updates: 400, prefill_steps: 128}
    - {minibatches: 8, batch_size: 32, target_updates: 400, prefill_steps: 256}
    - {minibatches: 8, batch_size: 64, target_updates: 400, prefill_steps: 512}
    - {minibatches: 16, batch_size: 16, target_updates: 800, prefill_steps: 256}
    - {minibatches: 16, batch_size: 32, target_updates: 800, prefill_steps: 512}
    - {minibatches: 16, batch_size: 64, target_updates: 800, prefill_steps: 1024}
figures:
  plot: [episode_return, reached_goal_count]
  panels: [batch_size]
  labels:
    minibatches=2: 2 updates a step
    minibatches=4: 4 updates a step
    minibatches=8: 8 updates a step
    minibatches=16: 16 updates a step
