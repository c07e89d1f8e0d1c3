"""The run folder, its checkpoints, and the migrations that open older ones."""
