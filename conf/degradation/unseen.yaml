# A third of the images under a fault that no model here is trained on.
conditions: [ripple, posterize, rain, frosted, clean, clean, clean, clean, clean, clean, clean, clean]
strength: [0.2, 1.0]
