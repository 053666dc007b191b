# @package recognizer.arcface
about: ArcFace ResNet-50 from insightface's buffalo_l pack
licence: Non-commercial research only
_target_: fiqa_lab.recognizers.onnx_file.OnnxRecognizer
native: scrfd
weights: null
source:
  files: [w600k_r50.onnx]
  pack: buffalo_l  # If insightface has downloaded this pack already, its copy is used.
  url: https://github.com/deepinsight/insightface/releases/download/model-zoo/buffalo_l.zip
  sha256: 80ffe37d8a5940d59a7384c201a2a38d4741f2f3c51eef46ebb28218a7b0ca2f
  member_sha256: 4c06341c33c2ca1f86781dab0e829f88ad5b64be9fba56e56bc9ebdefc619e43
order: rgb
mean: 127.5
std: 127.5
