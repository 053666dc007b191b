defaults:
  - common
  - _self_
  - recognizer: arcface
  - aligner: native
  - scorer: swift
  - override hydra/job_logging: none
  - override hydra/hydra_logging: none

out: scorer.onnx  # the scorer alone; NAME.zip is a bundle, from photograph to decision
calibration: null  # a file from `calibrate`, whose scorer, aligner and threshold the bundle holds
