# A tree for Acrobot.
base: sympol
env: Acrobot-v1
