# A third of the images get one of the faults of degradation=unseen, but weaker. Most faces stay
# usable, so that good and poor scorers can be told apart.
conditions: [ripple, posterize, rain, frosted, clean, clean, clean, clean, clean, clean, clean, clean]
strength: [0.1, 0.6]  # Each fault's strength is drawn from this range, on a scale from 0 to 1.
