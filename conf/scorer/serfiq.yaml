# @package scorer.serfiq
about: SER-FIQ, the stability of the embedding under dropout
kind: utility
range: 0.24 to 1
_target_: fiqa_lab.scorers.serfiq.SerFiq
recognizer: null  # By default, it reads the recogniser that the run uses.
aligner: null
passes: 100  # Each face is embedded under this many dropout masks.
rate: 0.4  # Each mask drops this share of the recogniser's last feature map.
seed: ${seed}
