# @package aligner.retinaface_r50
about: RetinaFace (ResNet-50), then five-point alignment
licence: MIT; trained on research-only data
_target_: fiqa_lab.detectors.retinaface.RetinaFace
threshold: 0.5
max_side: 840
weights: null
source:
  files: [Resnet50_Final.pth]
  page: https://drive.google.com/open?id=1oZRSG0ZegbVkVwUd8wUIQx8W7yfZ_ki1
