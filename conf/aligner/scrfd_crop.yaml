# @package aligner.scrfd_crop
about: The box of SCRFD, stretched to a square
detector: scrfd
box: 1.0  # The crop is the detector's box, enlarged by this factor.
