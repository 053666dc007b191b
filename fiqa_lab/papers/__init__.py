"""From finished studies to the table and the figures of a paper."""
