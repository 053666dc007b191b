# @package aligner.retinaface_r50_crop
about: The box of RetinaFace (ResNet-50), stretched to a square
detector: retinaface_r50
box: 1.0  # The crop is the detector's box, enlarged by this factor.
