defaults:
  - common
  - _self_
  - recognizer: arcface
  - aligner: mtcnn
  - scorer: swift
  - pairs: auto
  - degradation: null
  - dataset: folder
  - override hydra/job_logging: none
  - override hydra/hydra_logging: none

out: calibration.json
target:  # set one
  discard: null  # the largest share of faces to reject
  fnmr: null  # the FNMR to reach among the faces kept
groups: null
usual_groups: [sex, race, condition]
erc:
  fmr: 1.0e-3
  starting_fnmr: null
  resamples: 400
