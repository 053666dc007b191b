# @package scorer.lightqnet
about: LightQNet, a small network trained on pairs near the decision threshold
kind: utility
range: about 0 to 1
_target_: fiqa_lab.scorers.learned.Learned
model: lightqnet
native: retinaface
aligner: null
weights: null
source: {train: lightqnet}
