# @package aligner.yunet_crop
about: The box of YuNet, stretched to a square
detector: yunet
box: 1.0
