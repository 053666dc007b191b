# @package scorer.faceqan_quick
about: FaceQAN with three noisy copies that each take one long step
kind: utility
range: up to 1
_target_: fiqa_lab.scorers.faceqan.FaceQan
recognizer: null  # by default, the one under evaluation
aligner: null
epsilon: 0.004  # as far as the four steps of faceqan
iterations: 2
copies: 3
power: 5
seed: ${seed}
