# The SYMPOL paper's soft tree for LunarLander, made plain.
base: sdt/lunarlander-paper
agent: {actor: {harden: true}}
