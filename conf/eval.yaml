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
reuse: false  # leave a finished study of the same settings and inputs as it is; grids set it
train_seed: 0  # fills ${train_seed} in the paths of checkpoints; `seed` is the evaluation's
study: quality
cache_features_gb: 4.0  # of feature maps, which spare a later SER-FIQ its pass; 0 keeps none
groups: null  # columns to compare, as in [sex,sex*race,age]; by default those of usual_groups that the data set has
usual_groups: [condition]
erc:
  convention: fixed  # fixed, refit, images, or a list
  fmr: ${oc.select:dataset.usual_fmr,1.0e-3}
  limits: [0.2, 0.3]
  starting_fnmr: null  # sets the threshold in place of the FMR
  resamples: 400  # of people, for intervals
  shuffles: 199  # of labels, for p-values
audit:
  margin: 1.25  # a ratio of rates between this and its inverse is too small to matter
  auc_margin: 0.02  # the same for a difference in AUC_N
calibration: null  # a file from `calibrate`, whose threshold is then audited too
report:
  faces: true  # false leaves faces out of the report, for sharing
alignment: null  # experiment=alignment fills this in
