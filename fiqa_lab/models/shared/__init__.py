"""The parts of training that several methods share."""
