# Each image at one of three simulated camera distances.
conditions: [near, middle, far]
