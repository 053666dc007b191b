# @package scorer.grafiqs
about: GraFIQs, gradients of the batch-norm statistics' mismatch, negated
kind: utility
range: below 0
_target_: fiqa_lab.scorers.grafiqs.GraFiqs
recognizer: null  # By default, it reads the recogniser that the run uses.
aligner: null
stage: 0  # The gradient is taken at the image (0), or after one of the network's stages (1 to 4).
