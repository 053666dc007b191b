# @package recognizer.raccoon_s
about: The recogniser of insightface's model pack raccoon_s
licence: Non-commercial research only (insightface's raccoon_s)
_target_: fiqa_lab.recognizers.pack.PackRecognizer
native: raccoon_s
weights: null  # Set this to use a file of your own, in place of the pack's.
source:
  pack: raccoon_s
  task: recognition
  url: https://github.com/deepinsight/insightface/releases/download/model-zoo/raccoon_s.zip
# The network gets (pixels - mean) / std. Unless you give these two, they are as in insightface.
mean: null
std: null
