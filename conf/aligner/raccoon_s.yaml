# @package aligner.raccoon_s
about: The detector of insightface's model pack raccoon_s, then five-point alignment
licence: Non-commercial research only (insightface's raccoon_s)
_target_: fiqa_lab.detectors.loaders.load_pack_detector
threshold: 0.5  # Detections with a lower confidence are dropped.
weights: null  # Set this to use a file of your own, in place of the pack's.
source:
  pack: raccoon_s
  task: detection
  url: https://github.com/deepinsight/insightface/releases/download/model-zoo/raccoon_s.zip
# The network gets (pixels - mean) / std. Unless you give these two, they are as in insightface.
mean: null
std: null
