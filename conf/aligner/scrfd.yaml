# @package aligner.scrfd
about: SCRFD from insightface's buffalo_l pack, then five-point alignment
licence: Non-commercial research only
_target_: fiqa_lab.faces.scrfd.SCRFD
threshold: 0.5
weights: null
source:
  files: [det_10g.onnx, scrfd_10g_bnkps.onnx, scrfd_500m_kps.onnx]
  url: https://github.com/deepinsight/insightface/releases/download/v0.7/buffalo_l.zip
