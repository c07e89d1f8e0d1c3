"""Playing episodes with a `Player`, which changes nothing.

There are two loops. `compiled_loop` plays inside one compiled call, and gives only each episode's totals.
`stepwise_loop` plays any player in any environment, and shows every step to its caller.
"""
