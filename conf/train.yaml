defaults:
  - common
  - tracking
  - _self_
  - recognizer: [arcface]
  - aligner: [native]
  - scorer: null  # the teacher, for models that have one
  - pairs: auto
  - degradation: null
  - dataset: demo
  - model: sdd
  - override hydra/job_logging: none
  - override hydra/hydra_logging: none

out: runs/${model.name}
reuse: false  # leave a finished model of the same settings and inputs as it is; grids set it
preset: laptop  # or paper. Change one of its settings with model.KEY=VALUE
groups: null  # columns that batches carry and validation compares; by default as below
usual_groups: [sex, race]
validation:
  people: 0.2  # the share of people with pairs who are held out
  max_images: 5000
  starting_fnmr: 0.1
workers: 0  # that load batches: processes on Linux, and elsewhere threads
memory_gb: 2  # decoded images are kept up to this size
trainer:
  max_epochs: null  # by default, the preset's
  precision: 32
