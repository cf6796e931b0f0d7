"""Cache to score: the models, the metrics, the trainer, and runs."""
