# @package scorer.froq
about: FROQ, the mean norm of a few of the recogniser's layers
kind: utility
range: above 0; the scale is the recogniser's
_target_: fiqa_lab.scorers.learned.Learned
model: froq
native: retinaface
aligner: null
weights: null
source: {train: froq}
