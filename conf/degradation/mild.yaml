# The faults of `unseen`, weak enough that most faces stay usable, so that scorers differ.
conditions: [ripple, posterize, rain, frosted, clean, clean, clean, clean, clean, clean, clean, clean]
strength: [0.1, 0.6]
