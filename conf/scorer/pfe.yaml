# @package scorer.pfe
about: PFE, the inverse of the embedding's predicted uncertainty
kind: utility
range: above 0
_target_: fiqa_lab.scorers.learned.Learned
model: pfe
native: retinaface
aligner: null
weights: null
source: {train: pfe}
