# @package recognizer.buffalo_m
about: The recogniser of insightface's model pack buffalo_m
licence: Non-commercial research only (insightface's buffalo_m)
_target_: fiqa_lab.recognizers.pack.PackRecognizer
native: buffalo_m
weights: null  # Set this to use a file of your own, in place of the pack's.
source:
  pack: buffalo_m
  task: recognition
  url: https://github.com/deepinsight/insightface/releases/download/model-zoo/buffalo_m.zip
# The network gets (pixels - mean) / std. Unless you give these two, they are as in insightface.
mean: null
std: null
