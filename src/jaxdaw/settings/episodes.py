"""How long an evaluation's episodes may be, unless the user says."""

LONGEST_EPISODE = 2**20
"""The steps that an episode has to end in. A year of minutes is about half as many."""
ENDLESS_EPISODE = 30_000
"""The steps that are scored of an episode that does not end in those."""
