# @package scorer.file
about: Another tool's scores, from CSV, OFIQ's CSV, text or pickle
kind: external
range: the tool's
_target_: fiqa_lab.scorers.file.File
aligner: null
path: null  # Give the path of the score file here.
lower_is_better: []  # The columns that are listed here are negated, so that higher is better.
components: false  # If true, each component in OFIQ's CSV file is a scorer too.
