# @package aligner.retinaface
about: RetinaFace (MobileNet), then five-point alignment
licence: MIT; trained on WIDER FACE, which is research-only data
_target_: fiqa_lab.detectors.loaders.load_retinaface
threshold: 0.5  # Detections with a lower confidence are dropped.
poor_light: true  # Shadows are brightened and searched again, to find dark faces.
max_side: 640  # A larger photograph is first searched at this many pixels on its longer side.
weights: null  # Set this to use a file of your own, in place of the one that source describes.
source:
  files: [mobilenet0.25_Final.pth]
  url: https://github.com/foamliu/MobileFaceNet/raw/master/retinaface/weights/mobilenet0.25_Final.pth
  sha256: 2979b33ffafda5d74b6948cd7a5b9a7a62f62b949cef24e95fd15d2883a65220
