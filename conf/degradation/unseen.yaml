# A third of the images under a fault that no model here is trained on.
conditions: [pixelate, impulse, ripple, posterize, clean, clean, clean, clean, clean, clean, clean, clean]
strength: [0.2, 1.0]
