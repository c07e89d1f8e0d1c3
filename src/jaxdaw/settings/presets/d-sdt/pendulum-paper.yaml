# The SYMPOL paper's soft tree for Pendulum, made plain.
base: sdt/pendulum-paper
agent: {actor: {harden: true}}
