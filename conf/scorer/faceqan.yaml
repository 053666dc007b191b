# @package scorer.faceqan
about: FaceQAN, resistance to adversarial noise
kind: utility
range: up to 1
_target_: fiqa_lab.scorers.faceqan.FaceQan
recognizer: null  # By default, it reads the recogniser that the run uses.
aligner: null
epsilon: 0.001  # This is the size of the noise and of each step, where pixels run from 0 to 1.
iterations: 5  # Each copy is compared with the face this often, with a step of attack in between.
copies: 10  # This many noisy copies of each face are attacked.
power: 5  # This exponent spreads the scores out, and leaves their order alone.
seed: ${seed}
