# Each image is degraded as if a surveillance camera had filmed it, from one of three distances.
conditions: [near, middle, far]
