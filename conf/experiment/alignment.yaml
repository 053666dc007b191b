# @package _global_
# Onaran, Sarıtaş and Ekenel, "Impact of Face Alignment on Face Image Quality".
defaults:
  - override /aligner: [mtcnn, mtcnn_crop, retinaface, retinaface_crop]
  - override /scorer: [serfiq, faceqan, diffiqa_r, sdd]

study: alignment
usual_groups: [distance, condition]
alignment:
  discard: 0.2  # decisions are compared at the threshold that rejects this share of aligned faces
  sweep_images: 200  # 0 skips the sweep of controlled misalignment
  sweep:
    shift: [0.03, 0.06, 0.12]  # of the crop's side
    rotation: [5, 10, 20]  # degrees
    scale: [0.8, 0.9, 1.1, 1.25]
    landmark_noise: [0.05, 0.1, 0.2]  # of the distance between the eyes
