"""The `jaxdaw` command: flags, progress and messages."""
