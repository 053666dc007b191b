# @package recognizer.arcface
about: ArcFace ResNet-50 from insightface's buffalo_l pack
licence: Non-commercial research only
_target_: fiqa_lab.recognizers.onnx_file.OnnxRecognizer
native: scrfd
weights: null
source:
  files: [w600k_r50.onnx]
  url: https://github.com/deepinsight/insightface/releases/download/v0.7/buffalo_l.zip
order: rgb
mean: 127.5
std: 127.5
