# The SYMPOL paper's soft tree for DoorKey-5x5, made plain.
base: sdt/doorkey-paper
agent: {actor: {harden: true}}
