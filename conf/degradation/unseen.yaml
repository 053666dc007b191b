# Each image clean, or under a fault that no model here is trained on.
conditions: [clean, clean, pixelate, impulse, ripple, posterize]
strength: [0.2, 1.0]
