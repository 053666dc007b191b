# @package aligner.centerface_crop
about: The box of CenterFace, stretched to a square
detector: centerface
box: 1.0  # The crop is the detector's box, enlarged by this factor.
