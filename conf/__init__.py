"""Hydra groups: the only registry of data sets, aligners, recognisers, scorers and models."""
