# @package scorer.norm
about: Length of the recogniser's raw embedding
kind: utility
range: above 0; the scale is the recogniser's
_target_: fiqa_lab.scorers.norm.Norm
recognizer: null  # By default, it reads the recogniser that the run uses.
aligner: null
