# @package aligner.retinaface_r50_crop
about: The box of RetinaFace (ResNet-50), stretched to a square
detector: retinaface_r50
box: 1.0
