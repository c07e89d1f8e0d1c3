# The SYMPOL paper's soft tree for LavaGapS7, made plain.
base: sdt/lavagap-s7-paper
agent: {actor: {harden: true}}
