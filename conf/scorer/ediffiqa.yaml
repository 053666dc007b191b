# @package scorer.ediffiqa
about: eDifFIQA, DifFIQA's labels corrected by each face's distance from its person's centre
kind: utility
range: about 0 to 1
licence: No licence file
_target_: fiqa_lab.scorers.learned.Learned
model: ediffiqa
native: retinaface
aligner: null
weights: null
source:
  files: [ediffiqaL.pth, ediffiqaM.pth, ediffiqaS.pth, ediffiqaT.pth]
  page: https://unilj-my.sharepoint.com/:f:/g/personal/zb4290_student_uni-lj_si/EpxkJRo7artCud18dC2NAXcBAegU0uDaSMPwzG9ufcXkLg?e=zhsnho
  train: ediffiqa
layouts:
  - backbone: {name: iresnet}
    preprocess: {size: 112, order: rgb, mean: 127.5, std: 127.5}
    head: {name: mlp}
    keys: [[base_model., backbone.], [mlp., head.]]
  - backbone: {name: ediffiqa_tiny}
    preprocess: {size: 112, order: rgb, mean: 127.5, std: 127.5}
    head: {name: mlp}
    keys: [[base_model., backbone.], [mlp., head.]]
