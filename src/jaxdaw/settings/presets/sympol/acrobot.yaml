# A tree for Acrobot.
base: sympol
env: Acrobot-v1
# Until the goal is first reached, every reward is -1. Left uncentred, it makes the critic favour new states.
agent: {centre_rewards: false}
