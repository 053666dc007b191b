# The settings of the command 'train'. Change any of them on the command line with KEY=VALUE.
defaults:
  - common
  - tracking
  - _self_
  - recognizer: [arcface]
  - aligner: [native]
  - scorer: null  # The quality method that a model learns from, if it takes a teacher.
  - pairs: auto
  - degradation: null
  - dataset: demo
  - model: sdd
  - override hydra/job_logging: none
  - override hydra/hydra_logging: none

out: runs/${model.name}  # The folder for the checkpoint and the labels.
# With true, nothing is trained if out already holds a model of the same settings and inputs.
# A grid of several trainings sets this.
reuse: false
preset: laptop  # 'laptop' is a short run, and 'paper' the published recipe. model.KEY=VALUE changes either.
# The data set's columns, such as sex, whose groups validation compares and batches carry.
# With null, they are those of usual_groups that the data set has.
groups: null
usual_groups: [sex, race]
validation:
  # This share of the people with two or more images is held out from training. With null, it is 0.2,
  # but preset=paper trains on everyone unless the method's own paper holds some out.
  people: null
  max_images: 5000  # At most this many of their images are validated on.
  starting_fnmr: 0.1  # The match threshold is set to reject this share of their same-person pairs.
# How many workers load batches, or auto to choose by the number of cores. They are processes on Linux,
# and threads elsewhere. With null, it is auto for preset=paper, and otherwise 0.
workers: null
memory_gb: 0.1  # Up to this many gigabytes of decoded images are kept in memory. Workers keep none.
trainer:  # These are arguments of Lightning's Trainer.
  max_epochs: null  # With null, model.epochs decides.
  precision: 32
