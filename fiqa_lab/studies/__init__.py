"""From embeddings and scores to result tables."""
