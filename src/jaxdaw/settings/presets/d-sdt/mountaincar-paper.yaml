# The SYMPOL paper's soft tree for MountainCar, made plain.
base: sdt/mountaincar-paper
agent: {actor: {harden: true}}
