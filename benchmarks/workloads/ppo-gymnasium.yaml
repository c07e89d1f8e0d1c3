# The same PPO on Gymnasium's own CartPole, stepped in this process.
base: ppo-cartpole.yaml
env: gymnasium/CartPole-v1
steps: 102_400
eval_steps: 102_400
