# @package scorer.sdd
about: SDD-FIQA, a regressor on the distance between mated and non-mated similarities
kind: utility
range: about 0 to 100
licence: Apache-2.0 code; trained on research-only data
_target_: fiqa_lab.scorers.learned.Learned
model: sdd
native: retinaface
aligner: null
weights: null
source:
  files: [SDD_FIQA_checkpoints_r50.pth]
  page: https://drive.google.com/file/d/1AM0iWVfSVWRjCriwZZ3FXiUGbcDzkF25
  train: sdd
layouts:
  - backbone: {name: ir}
    preprocess: {size: 112, order: rgb, mean: 127.5, std: 127.5}
    head: {name: map}
    keys: [[quality., head.], ["", backbone.]]
