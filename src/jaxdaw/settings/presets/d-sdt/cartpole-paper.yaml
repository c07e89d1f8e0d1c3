# The SYMPOL paper's soft tree for CartPole, made plain.
base: sdt/cartpole-paper
agent: {actor: {harden: true}}
