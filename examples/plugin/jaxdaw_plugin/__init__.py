"""An example of extending jaxdaw from another package. It uses only public names."""
