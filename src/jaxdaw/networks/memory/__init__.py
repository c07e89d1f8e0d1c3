"""Memory models behind one interface. Their states are real arrays, so that any store can hold them."""
