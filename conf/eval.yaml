# The settings of `eval`, which measures how much discarding low-quality face images helps a recogniser.
defaults:
  - common
  - tracking
  - _self_
  - recognizer: [arcface]
  - aligner: [native]
  - scorer: [norm, serfiq, random]
  - pairs: auto
  - degradation: null
  - dataset: demo
  - experiment: null
  - override hydra/job_logging: none
  - override hydra/hydra_logging: none

out: runs/eval-${now:%Y-%m-%d_%H-%M-%S}
# With reuse=true, a finished study of the same settings and inputs is not run again. Grids set it.
reuse: false
# This fills ${train_seed} in the paths of checkpoints. The study's own random draws follow `seed`.
train_seed: 0
study: quality
# The cache keeps up to this many gigabytes of recognisers' feature maps, so that a scorer such as
# SER-FIQ can be added later without running the recogniser again. With 0, it keeps none.
cache_features_gb: 4.0
# These columns divide the images into groups to compare, as in [sex,sex*race,age].
# By default, they are those of usual_groups that the data set has.
groups: null
usual_groups: [condition]
# The error-versus-reject curve gives the false non-match rate (FNMR) as images are discarded.
erc:
  convention: fixed  # The curve is drawn by the rule fixed, refit or images, or by a list of them.
  fmr: ${oc.select:dataset.usual_fmr,1.0e-3}  # The match threshold is set for this false match rate.
  limits: [0.2, 0.3]  # The area under the curve is taken up to each of these discarded shares.
  starting_fnmr: null  # If given, the match threshold is set for this FNMR, and fmr is not used.
  resamples: 400  # Confidence intervals come from this many bootstrap resamples of the people.
  shuffles: 199  # The p-values of gaps between groups come from this many shuffles of their labels. R_B needs 99.
audit:
  margin: 1.25  # A ratio of two rates between this and its inverse is too small to matter.
  auc_margin: 0.02  # A smaller difference in the normalised area (AUC_N) is too small to matter.
  score_margin: 0.2  # So is a smaller difference in mean score, counted in standard deviations.
# Each scorer's time, parameters and FLOPs are measured on a few faces, for the command compare.
costs: once  # once keeps them in the cache, again measures them anew, and never leaves them out.
calibration: null  # Name a file from `calibrate`, or a bundle from `export`, to audit its threshold.
threshold: null  # Or give just the number: the worst score that the gate in service accepts.
report:
  faces: true  # With false, the report shows no face and names no person, so it can be shared.
alignment: null  # The preset experiment=alignment fills this in.
