"""What is saved, evaluated and exported: pytrees that act."""
