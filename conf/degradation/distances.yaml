# Each image at one of three simulated camera distances.
conditions: [near, middle, far]
strength: [0.2, 1.0]
