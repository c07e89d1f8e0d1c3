"""A sparse control law, found by its return. Start reading at `agent.py`, and go on to `phases.py`."""
