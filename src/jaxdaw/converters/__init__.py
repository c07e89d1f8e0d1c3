"""Other projects' settings as jaxdaw configs."""
