# The SYMPOL paper's soft tree for DistShift1, made plain.
base: sdt/distshift-paper
agent: {actor: {harden: true}}
