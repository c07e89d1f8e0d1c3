"""Decision trees: the form that gradients train, and the plain form that people read."""
