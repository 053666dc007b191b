# @package scorer.faceqan_quick
about: FaceQAN with three noisy copies that each take one long step
kind: utility
range: up to 1
_target_: fiqa_lab.scorers.faceqan.FaceQan
recognizer: null  # By default, it reads the recogniser that the run uses.
aligner: null
epsilon: 0.004  # One step of this size goes as far as the four steps of scorer=faceqan.
iterations: 2
copies: 3
power: 5
seed: ${seed}
