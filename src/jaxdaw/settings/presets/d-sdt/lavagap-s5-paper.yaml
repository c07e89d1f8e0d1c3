# The SYMPOL paper's soft tree for LavaGapS5, made plain.
base: sdt/lavagap-s5-paper
agent: {actor: {harden: true}}
