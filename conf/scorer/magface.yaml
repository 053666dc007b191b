# @package scorer.magface
about: MagFace, the length of an embedding trained with a magnitude-aware margin
kind: utility
range: above 0; the official model gives about 20 to 31
licence: Apache-2.0 code; trained on research-only data
_target_: fiqa_lab.scorers.learned.Learned
model: magface
native: retinaface
aligner: null
weights: null
source:
  files: [magface_epoch_00025.pth]
  page: https://drive.google.com/file/d/1Bd87admxOZvbIOAyTkGEntsEz3fyMt7H
  train: magface
layouts:
  - backbone: {name: iresnet, eps: 2.0e-5}
    preprocess: {size: 112, order: bgr, mean: 0.0, std: 255.0}
    head: {name: norm}
    keys: [[features.module., backbone.], [features., backbone.], ["", null]]
