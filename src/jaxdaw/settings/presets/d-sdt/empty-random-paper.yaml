# The SYMPOL paper's soft tree for Empty-Random-6x6, made plain.
base: sdt/empty-random-paper
agent: {actor: {harden: true}}
