defaults:
  - common
  - _self_
  - recognizer: arcface
  - aligner: native
  - scorer: swift
  - override hydra/job_logging: none
  - override hydra/hydra_logging: none

# The file to write. NAME.onnx holds the scorer alone, which takes face crops. NAME.zip is a bundle,
# which also holds the face detector, and so goes from a photograph to a decision.
out: scorer.onnx
# A file from `calibrate`. The bundle then holds that file's scorer, aligner and quality threshold.
calibration: null
