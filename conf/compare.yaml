defaults:
  - _self_
  - override hydra/job_logging: none
  - override hydra/hydra_logging: none

input: null  # The folder of studies. Every study below it is compared.
out: comparison  # The folder to which the tables and figures are written.
overwrite: false  # Whether to replace an earlier comparison in that folder.
metric: auc_n  # The number in each cell: pauc is the area under the error curve, and auc_n normalises it.
convention: fixed  # How the error curve was computed: fixed, refit or images.
limit: 0.2  # The share discarded up to which the area is taken, or a list such as [0.1,0.2].
fmr: null  # If this is set, only the studies at this false match rate, or at a list of them, are compared.
scorers: null  # The table's rows, in order. By default it has every scorer, the best first.
curves: null  # The scorers whose curves are drawn. By default they are the best seven, and random.
names: []  # New names for scorers, recognisers or data sets, as in 'names.sdd=SDD-FIQA'.
text_width: 12  # The width of your paper's text, in cm. A wider LaTeX table is split into parts.
report:
  faces: true  # With false, no strips of faces are written, so the whole folder can be shared.

hydra:
  output_subdir: null
  run: {dir: .}
  help:
    template: |
      usage: python -m fiqa_lab compare input=FOLDER [key=value ...]

      $CONFIG
