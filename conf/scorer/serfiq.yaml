# @package scorer.serfiq
about: SER-FIQ, the stability of the embedding under dropout
kind: utility
range: 0.24 to 1
_target_: fiqa_lab.scorers.serfiq.SerFiq
recognizer: null  # by default, the one under evaluation
aligner: null
passes: 100
rate: 0.4
seed: ${seed}
