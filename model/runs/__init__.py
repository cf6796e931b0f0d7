"""A run and all that it owns: its settings, splits, boxes and checkpoints."""
