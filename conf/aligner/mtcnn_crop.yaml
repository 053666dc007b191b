# @package aligner.mtcnn_crop
about: MTCNN's box, scaled by 1.2 and stretched to a square
detector: mtcnn
box: 1.2  # The crop is the detector's box, enlarged by this factor.
