# @package scorer.grafiqs
about: GraFIQs, gradients of the batch-norm statistics' mismatch, negated
kind: utility
range: below 0
_target_: fiqa_lab.scorers.grafiqs.GraFiqs
recognizer: null  # by default, the one under evaluation
aligner: null
stage: 0  # 0 is the image, 1 to 4 the network's stages
