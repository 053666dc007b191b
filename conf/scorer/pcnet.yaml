# @package scorer.pcnet
about: PCNet, a confidence whose pairwise minimum predicts mated similarity
kind: utility
range: about 0 to 1
_target_: fiqa_lab.scorers.learned.Learned
model: pcnet
native: retinaface
aligner: null
weights: null
source: {train: pcnet}
