# @package recognizer.buffalo_sc
about: The recogniser of insightface's model pack buffalo_sc
licence: Non-commercial research only (insightface's buffalo_sc)
_target_: fiqa_lab.recognizers.pack.PackRecognizer
native: buffalo_sc
weights: null  # Set this to use a file of your own, in place of the pack's.
source:
  pack: buffalo_sc
  task: recognition
  url: https://github.com/deepinsight/insightface/releases/download/model-zoo/buffalo_sc.zip
# The network gets (pixels - mean) / std. Unless you give these two, they are as in insightface.
mean: null
std: null
