# @package aligner.mtcnn_square
about: VGGFace2's crop, the central square of MTCNN's enlarged box
detector: mtcnn
box: 1.1375  # The box is enlarged 1.3 times, and the central 224 of 256 pixels are kept.
square: true  # The central square is cut out, so the face is not stretched.
