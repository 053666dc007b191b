# @package scorer.crfiqa
about: CR-FIQA, the predicted certainty ratio of the face's class
kind: utility
range: unbounded, about 0 to 2.5
licence: CC BY-NC 4.0
_target_: fiqa_lab.scorers.learned.Learned
model: crfiqa
native: retinaface
aligner: null
weights: null
source:
  files: [181952backbone.pth, 32572backbone.pth]  # These are the large and the small model.
  page: https://drive.google.com/drive/folders/1siy_3eQSBuIV6U6_9wgGtbZG2GMgVLMy
  train: crfiqa
layouts:
  - backbone: {name: iresnet}
    preprocess: {size: 112, order: rgb, mean: 127.5, std: 127.5}
    head: {name: linear}
    keys: [[qs., head.], ["", backbone.]]
