# @package scorer.faceqan
about: FaceQAN, resistance to adversarial noise
kind: utility
range: up to 1
_target_: fiqa_lab.scorers.faceqan.FaceQan
recognizer: null  # by default, the one under evaluation
aligner: null
epsilon: 0.001
iterations: 5
copies: 10
power: 5
seed: ${seed}
