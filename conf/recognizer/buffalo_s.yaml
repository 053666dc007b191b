# @package recognizer.buffalo_s
about: The recogniser of insightface's model pack buffalo_s
licence: Non-commercial research only (insightface's buffalo_s)
_target_: fiqa_lab.recognizers.pack.PackRecognizer
native: buffalo_s
weights: null  # Set this to use a file of your own, in place of the pack's.
source:
  pack: buffalo_s
  task: recognition
  url: https://github.com/deepinsight/insightface/releases/download/model-zoo/buffalo_s.zip
# The network gets (pixels - mean) / std. Unless you give these two, they are as in insightface.
mean: null
std: null
