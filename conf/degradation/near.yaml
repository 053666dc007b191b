# Every image is degraded as if a nearby surveillance camera had filmed it, at 60% of its size.
conditions: [near]
