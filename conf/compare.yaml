defaults:
  - _self_
  - override hydra/job_logging: none
  - override hydra/hydra_logging: none

input: null  # a folder: every study below it is compared
out: comparison
overwrite: false
metric: auc_n  # or pauc
convention: fixed
limit: 0.2
fmr: null  # takes only the studies at this FMR
scorers: null  # the rows, in this order; by default all, the best first
curves: null  # the scorers that the curves show; by default the best seven, and random
names: []  # what to call a scorer, recogniser or data set, as in 'names.sdd=SDD-FIQA'

hydra:
  output_subdir: null
  run: {dir: .}
  help:
    template: |
      usage: python -m fiqa_lab compare input=FOLDER [key=value ...]

      $CONFIG
