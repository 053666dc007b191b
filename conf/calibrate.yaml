# The settings of `calibrate`, which chooses a quality threshold on your own face images.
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

input: null  # Name unlabelled photographs here, to use them in place of a data set.
out: calibration.json
target:  # Set exactly one of these two.
  discard: null  # Reject at most this share of the images, counting those that get no score.
  fnmr: null  # Keep new people's false non-match rate (FNMR), among accepted faces, within this.
# The effects are reported for the groups in these columns, as in [sex,age].
# By default, they are those of usual_groups that the data set has.
groups: null
usual_groups: [sex, race, condition]
erc:
  fmr: 1.0e-3  # The recogniser's match threshold is set for this false match rate.
  starting_fnmr: null  # If given, the match threshold is set for this FNMR, and fmr is not used.
  resamples: 400  # This many resamples of the people show how uncertain the match threshold is.
