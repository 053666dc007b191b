# Each image clean, or under one of the faults that models here are trained on.
conditions: [clean, clean, clean, blur, motion, noise, jpeg, low_resolution, dark, bright, haze, occlusion]
strength: [0.2, 1.0]
