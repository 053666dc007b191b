# @package _global_
# The bias study measures how much each quality method helps each recogniser, by sex and by race.
# It follows Babnik and Štruc, "Assessing Bias in Face Image Quality Assessment".
defaults:
  - override /recognizer: [arcface_r100, vggface2, facenet]
  - override /scorer: [brisque, niqe, rankiqa, sdd, magface, crfiqa, serfiq, faceqan]

study: bias
usual_groups: [sex, race, condition]
erc:
  convention: [fixed, refit]
  limits: [0.2, 0.3, 0.8]
