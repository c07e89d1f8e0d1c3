# The SYMPOL paper's soft tree for Acrobot, made plain.
base: sdt/acrobot-paper
agent: {actor: {harden: true}}
