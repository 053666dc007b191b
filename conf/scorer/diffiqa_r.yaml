# @package scorer.diffiqa_r
about: DifFIQA(R), a regressor distilled from DifFIQA
kind: utility
range: about 0 to 1
licence: MIT code; trained on research-only data
_target_: fiqa_lab.scorers.learned.Learned
model: diffiqa_r
native: retinaface
aligner: null
weights: null
source:
  files: ["diffiqa(r).pth"]
  page: https://unilj-my.sharepoint.com/:u:/g/personal/zb4290_student_uni-lj_si/EdUoWI2DxdFAsgr1qz_Dna4Bz5EEesU407_6yYe7HXYCUQ?e=XRahXp
  train: diffiqa_r
layouts:
  - backbone: {name: iresnet}
    preprocess: {size: 112, order: rgb, mean: 127.5, std: 127.5}
    head: {name: linear}
    keys: [[base., backbone.], [linear., head.]]
