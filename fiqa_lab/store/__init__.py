"""What lives on disk: weights, checkpoints, the cache and MLflow runs."""
