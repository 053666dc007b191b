# @package aligner.retinaface_crop
about: The box of RetinaFace, stretched to a square
detector: retinaface
box: 1.0  # The crop is the detector's box, enlarged by this factor.
