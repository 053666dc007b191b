# Every image as a simulated surveillance camera sees it at this distance.
conditions: [middle]
strength: [0.2, 1.0]
