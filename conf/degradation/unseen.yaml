# A third of the images get a kind of fault that no model here is trained on. The rest stay clean.
conditions: [ripple, posterize, rain, frosted, clean, clean, clean, clean, clean, clean, clean, clean]
strength: [0.2, 1.0]  # Each fault's strength is drawn from this range, on a scale from 0 to 1.
