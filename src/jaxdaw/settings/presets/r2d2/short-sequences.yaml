# Name the card of nine steps ago from sequences of only ten, so that the state at their start matters.
base: r2d2/repeat-previous
steps: 100_000
agent: {memory: lru, sequence_steps: 10, overlap_steps: 0, burn_in_steps: 10, batch_size: 32}
