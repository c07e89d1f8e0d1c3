# The same PPO on a user's own CartPole, whose observation is a Dict. Run it from the repository's root.
base: ppo-gymnasium.yaml
env: benchmarks.dict_cartpole:DictCartPole
