# @package scorer.random
about: A seeded random number, the baseline
kind: baseline
range: 0 to 1
_target_: fiqa_lab.scorers.random.Random
aligner: null
seed: ${seed}
