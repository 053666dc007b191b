# The settings of `calibrate`, which chooses a quality threshold on your own face images.
defaults:
  - common
  - _self_
  - recognizer: arcface
  - aligner: native
  - scorer: swift
  - pairs: auto
  - degradation: null
  - rules: null  # rules=enrolment asks for one upright face. rules.NAME=VALUE sets one rule.
  - dataset: folder
  - override hydra/job_logging: none
  - override hydra/hydra_logging: none

input: null  # Name unlabelled photographs here, to use them in place of a data set.
out: calibration.json
target:  # Set exactly one of these three.
  discard: null  # Reject at most this share of the images, counting all that break a rule or get no score.
  fnmr: null  # Keep new people's false non-match rate (FNMR), among accepted faces, within this.
  threshold: null  # Accept the scores from this one up, and only measure the effects.
# The effects are reported for the groups in these columns, as in [sex,age].
# By default, they are those of usual_groups that the data set has.
groups: null
usual_groups: [sex, race, condition]
erc:
  fmr: 1.0e-3  # The recogniser's match threshold is set for this false match rate.
  starting_fnmr: null  # If given, the match threshold is set for this FNMR, and fmr is not used.
  resamples: 400  # This many resamples of the people show how uncertain the match threshold is.
