# @package aligner.antelopev2
about: The detector of insightface's model pack antelopev2, then five-point alignment
licence: Non-commercial research only (insightface's antelopev2)
_target_: fiqa_lab.detectors.loaders.load_pack_detector
threshold: 0.5  # Detections with a lower confidence are dropped.
weights: null  # Set this to use a file of your own, in place of the pack's.
source:
  pack: antelopev2
  task: detection
  url: https://github.com/deepinsight/insightface/releases/download/model-zoo/antelopev2.zip
# The network gets (pixels - mean) / std. Unless you give these two, they are as in insightface.
mean: null
std: null
