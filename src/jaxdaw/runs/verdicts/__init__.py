"""Whether a policy is better than the rule in use on a plant, as far as the plant's log can tell."""
