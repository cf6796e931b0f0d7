"""Cache to score: NAOGAT, its losses, the metrics and the trainer."""
