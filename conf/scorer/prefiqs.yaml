# @package scorer.prefiqs
about: PreFIQs, the stability of the embedding when the recogniser is pruned
kind: utility
range: 0 to 1
_target_: fiqa_lab.scorers.prefiqs.PreFiqs
recognizer: null  # By default, it reads the recogniser that the run uses.
aligner: null
# This share of the recogniser's weights is pruned. By default, it is the largest of 0.4 (the paper's),
# 0.3, 0.2 and 0.1 that leaves the recogniser working.
share: null
