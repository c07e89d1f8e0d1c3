# A soft tree, made plain. Add --env.
base: sdt
agent: {actor: {harden: true}}
