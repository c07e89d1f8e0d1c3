# The main figure of Morad et al. (2024): tapes against segments, for four memories on four tasks.
seed: 100
seeds: 3
eval_episodes: 100
main_policy: last
grid:
  base:
    - recurrent-dqn/count-recall
    - recurrent-dqn/position-cartpole
    - recurrent-dqn/repeat-first
    - recurrent-dqn/repeat-previous
  agent.memory: [ffm, linear-attention, lru, s5]
  agent.segment_steps: [null, 10, 20, 50, 100]
figures:
  plot: [gradients_through_time.share]
  panels: [memory]
  labels:
    segment_steps=null: Tapes
    segment_steps=10: Segments of 10
    segment_steps=20: Segments of 20
    segment_steps=50: Segments of 50
    segment_steps=100: Segments of 100
    memory=ffm: FFM
    memory=linear-attention: Linear attention
    memory=lru: LRU
    memory=s5: S5
    popgym/CountRecallEasy: Count Recall
    popgym/PositionOnlyCartPoleEasy: Position CartPole
    popgym/RepeatFirstEasy: Repeat First
    popgym/RepeatPreviousEasy: Repeat Previous
