# @package aligner.yunet
about: YuNet, then five-point alignment
licence: Apache-2.0; trained on WIDER FACE, which is research-only data
_target_: fiqa_lab.detectors.loaders.load_yunet
threshold: 0.7  # Detections with a lower confidence are dropped.
poor_light: true  # Shadows are brightened and searched again, to find dark faces.
max_side: 640  # A larger photograph is first searched at this many pixels on its longer side.
quick: true  # The search takes shortcuts. With false, it is slower and gives the landmarks of release 0.3.0.
weights: null  # Set this to use a file of your own, in place of the one that source describes.
source:
  files: [yunet_n_dynamic.onnx]
  url: https://github.com/ShiqiYu/libfacedetection.train/raw/master/onnx/yunet_n_dynamic.onnx
  sha256: 104ee26c71d5c270ce79a6b3dced91c91013260d29a6bf18f9296c5b8c4c2b12
