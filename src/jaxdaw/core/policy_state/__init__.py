"""State that belongs to the policy, for any agent: tracked errors, lags, the totals of limits and a rate limit.

An agent sees only the wider spaces that `agent_spaces` gives. `PolicyState` does the arithmetic, both in training and
in the `StatefulPolicy` that is scored and exported.
"""

from jaxdaw.core.policy_state.opening import agent_spaces
from jaxdaw.core.policy_state.state import PolicyState, own_percept

__all__ = ["PolicyState", "agent_spaces", "own_percept"]
