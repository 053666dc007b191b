# @package recognizer.buffalo_l
about: The recogniser of insightface's model pack buffalo_l
licence: Non-commercial research only (insightface's buffalo_l)
_target_: fiqa_lab.recognizers.pack.PackRecognizer
native: buffalo_l
weights: null  # Set this to use a file of your own, in place of the pack's.
source:
  pack: buffalo_l
  task: recognition
  url: https://github.com/deepinsight/insightface/releases/download/model-zoo/buffalo_l.zip
  sha256: 80ffe37d8a5940d59a7384c201a2a38d4741f2f3c51eef46ebb28218a7b0ca2f
# The network gets (pixels - mean) / std. Unless you give these two, they are as in insightface.
mean: null
std: null
