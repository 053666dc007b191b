# Every image as a simulated surveillance camera sees it at this distance.
conditions: [far]
strength: [0.2, 1.0]
