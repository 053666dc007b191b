# @package scorer.file
about: Another tool's scores, from CSV, OFIQ's CSV, text or pickle
kind: external
range: the tool's
_target_: fiqa_lab.scorers.file.File
aligner: null
path: null
lower_is_better: []  # columns to negate
components: false  # of OFIQ's CSV, also each component as a scorer
