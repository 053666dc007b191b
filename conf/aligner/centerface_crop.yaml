# @package aligner.centerface_crop
about: The box of CenterFace, stretched to a square
detector: centerface
box: 1.0
