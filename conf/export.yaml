defaults:
  - common
  - _self_
  - recognizer: arcface
  - scorer: swift
  - override hydra/job_logging: none
  - override hydra/hydra_logging: none

out: scorer.onnx
