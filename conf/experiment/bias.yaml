# @package _global_
# Babnik and Štruc, "Assessing Bias in Face Image Quality Assessment".
defaults:
  - override /recognizer: [arcface_r100, vggface2, facenet]
  - override /scorer: [brisque, niqe, rankiqa, sdd, magface, crfiqa, serfiq, faceqan]

study: bias
usual_groups: [sex, race, condition]
erc:
  convention: [fixed, refit]
  limits: [0.2, 0.3, 0.8]
