# The SYMPOL paper's soft tree for MountainCarContinuous, made plain.
base: sdt/mountaincar-continuous-paper
agent: {actor: {harden: true}}
