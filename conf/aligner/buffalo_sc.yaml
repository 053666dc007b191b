# @package aligner.buffalo_sc
about: The detector of insightface's model pack buffalo_sc, then five-point alignment
licence: Non-commercial research only (insightface's buffalo_sc)
_target_: fiqa_lab.detectors.loaders.load_pack_detector
threshold: 0.5  # Detections with a lower confidence are dropped.
weights: null  # Set this to use a file of your own, in place of the pack's.
source:
  pack: buffalo_sc
  task: detection
  url: https://github.com/deepinsight/insightface/releases/download/model-zoo/buffalo_sc.zip
# The network gets (pixels - mean) / std. Unless you give these two, they are as in insightface.
mean: null
std: null
