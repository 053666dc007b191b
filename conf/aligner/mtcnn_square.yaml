# @package aligner.mtcnn_square
about: VGGFace2's crop, the central square of MTCNN's enlarged box
detector: mtcnn
box: 1.1375  # enlarged by 0.3, then the central 224 of 256 pixels
square: true
