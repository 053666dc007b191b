# @package aligner.centerface
about: CenterFace, then five-point alignment
licence: MIT; trained on research-only data
_target_: fiqa_lab.detectors.centerface.CenterFace
threshold: 0.35
max_side: 640
weights: null
source:
  files: [centerface.onnx]
  url: https://github.com/Star-Clouds/CenterFace/raw/master/models/onnx/centerface.onnx
