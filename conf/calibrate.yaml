defaults:
  - common
  - _self_
  - recognizer: arcface
  - aligner: native
  - scorer: swift
  - pairs: auto
  - degradation: null
  - dataset: folder
  - override hydra/job_logging: none
  - override hydra/hydra_logging: none

input: null  # unlabelled photographs, in place of a data set
out: calibration.json
target:  # set one
  discard: null  # the largest share of these images to reject, failures included
  fnmr: null  # the FNMR that is to hold on new people, among the faces kept
groups: null
usual_groups: [sex, race, condition]
erc:
  fmr: 1.0e-3
  starting_fnmr: null
  resamples: 400  # of people, for the doubt about the match threshold
