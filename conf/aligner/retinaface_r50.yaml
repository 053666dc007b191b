# @package aligner.retinaface_r50
about: RetinaFace (ResNet-50), then five-point alignment
licence: MIT; trained on WIDER FACE, which is research-only data
_target_: fiqa_lab.detectors.loaders.load_retinaface
threshold: 0.5  # Detections with a lower confidence are dropped.
poor_light: true  # Shadows are brightened and searched again, to find dark faces.
max_side: 840  # A larger photograph is first searched at this many pixels on its longer side.
weights: null  # Set this to use a file of your own, in place of the one that source describes.
source:
  files: [Resnet50_Final.pth]
  page: https://drive.google.com/open?id=1oZRSG0ZegbVkVwUd8wUIQx8W7yfZ_ki1
