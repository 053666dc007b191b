# @package aligner.centerface
about: CenterFace, then five-point alignment
licence: MIT; trained on WIDER FACE, which is research-only data
_target_: fiqa_lab.detectors.loaders.load_centerface
threshold: 0.35  # Detections with a lower confidence are dropped.
poor_light: true  # Shadows are brightened and searched again, to find dark faces.
max_side: 640  # A larger photograph is first searched at this many pixels on its longer side.
weights: null  # Set this to use a file of your own, in place of the one that source describes.
source:
  files: [centerface.onnx]
  url: https://github.com/Star-Clouds/CenterFace/raw/master/models/onnx/centerface.onnx
