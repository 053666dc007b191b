# Every image is degraded as if a distant surveillance camera had filmed it, at 20% of its size.
conditions: [far]
