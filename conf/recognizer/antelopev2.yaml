# @package recognizer.antelopev2
about: The recogniser of insightface's model pack antelopev2
licence: Non-commercial research only (insightface's antelopev2)
_target_: fiqa_lab.recognizers.pack.PackRecognizer
native: antelopev2
weights: null  # Set this to use a file of your own, in place of the pack's.
source:
  pack: antelopev2
  task: recognition
  url: https://github.com/deepinsight/insightface/releases/download/model-zoo/antelopev2.zip
# The network gets (pixels - mean) / std. Unless you give these two, they are as in insightface.
mean: null
std: null
