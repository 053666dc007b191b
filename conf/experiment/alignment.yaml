# @package _global_
# The alignment study measures how quality scores change when faces are cropped but not aligned.
# It follows Onaran, Sarıtaş and Ekenel, "Impact of Face Alignment on Face Image Quality".
defaults:
  - override /aligner: [mtcnn, mtcnn_crop, retinaface, retinaface_crop]
  - override /scorer: [serfiq, faceqan, diffiqa_r, sdd]

study: alignment
usual_groups: [distance, condition]
alignment:
  discard: 0.2  # Decisions are compared at the threshold that rejects this share of aligned faces.
  sweep_images: 200  # This many faces are also misaligned on purpose. With 0, none are.
  sweep:  # Each of those faces is scored at each of these amounts.
    shift: [0.03, 0.06, 0.12]  # The face is moved by this share of the crop's side.
    rotation: [5, 10, 20]  # It is turned by this many degrees.
    scale: [0.8, 0.9, 1.1, 1.25]  # It is enlarged by this factor.
    landmark_noise: [0.05, 0.1, 0.2]  # Its landmarks get noise of this share of the distance between the eyes.
