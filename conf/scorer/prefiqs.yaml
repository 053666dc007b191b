# @package scorer.prefiqs
about: PreFIQs, the stability of the embedding when the recogniser is pruned
kind: utility
range: 0 to 1
_target_: fiqa_lab.scorers.prefiqs.PreFiqs
recognizer: null  # by default, the one under evaluation
aligner: null
share: null  # of the weights; by default as much as the recogniser bears, up to the paper's 0.4
