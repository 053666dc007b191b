# Every image as a simulated surveillance camera sees it at this distance.
conditions: [near]
