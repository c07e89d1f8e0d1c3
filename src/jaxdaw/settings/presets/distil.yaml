# A tree taught by a network and then refined, for an unfamiliar small task (the distil extra). Add --env.
agent: {name: distil}
steps: 800_000
