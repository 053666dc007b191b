# @package scorer.faceqan_quick
about: FaceQAN with one noisy copy in place of ten
kind: utility
range: up to 1
_target_: fiqa_lab.scorers.faceqan.FaceQan
recognizer: null  # by default, the one under evaluation
aligner: null
epsilon: 0.001
iterations: 5
copies: 1
power: 5
seed: ${seed}
