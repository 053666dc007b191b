# Every image is degraded as if a surveillance camera had filmed it from a middle distance, at 35%
# of its size.
conditions: [middle]
