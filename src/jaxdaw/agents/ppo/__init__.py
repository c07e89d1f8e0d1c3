"""PPO. `agent` collects a rollout, `advantages` turns it into samples, and `update` learns from them.

Only its options need `recurrence`, `accumulation` and `splits`.
"""
