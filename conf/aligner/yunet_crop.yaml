# @package aligner.yunet_crop
about: The box of YuNet, stretched to a square
detector: yunet
box: 1.0  # The crop is the detector's box, enlarged by this factor.
