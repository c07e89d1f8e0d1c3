"""The one loop: chunks, seeds, devices, evaluation, logs and checkpoints."""
