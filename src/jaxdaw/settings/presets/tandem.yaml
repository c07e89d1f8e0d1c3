# Tandem DQN for an unfamiliar small task: how much does a learner lose by only watching? Add --env.
agent: {name: tandem}
steps: 200_000
