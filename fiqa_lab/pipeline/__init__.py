"""Turns a table of images into faces, embeddings and scores."""
