# @package aligner.scrfd
about: SCRFD from insightface's buffalo_l pack, then five-point alignment
licence: Non-commercial research only
_target_: fiqa_lab.detectors.loaders.load_scrfd
threshold: 0.5  # Detections with a lower confidence are dropped.
poor_light: true  # Shadows are brightened and searched again, to find dark faces.
weights: null  # Set this to use a file of your own, in place of the one that source describes.
source:
  files: [det_10g.onnx, scrfd_10g_bnkps.onnx, scrfd_500m_kps.onnx]
  pack: buffalo_l  # If insightface has downloaded this pack already, its copy is used.
  url: https://github.com/deepinsight/insightface/releases/download/model-zoo/buffalo_l.zip
  sha256: 80ffe37d8a5940d59a7384c201a2a38d4741f2f3c51eef46ebb28218a7b0ca2f
  member_sha256: 5838f7fe053675b1c7a08b633df49e7af5495cee0493c7dcf6697200b85b5b91
