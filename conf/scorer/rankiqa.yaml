# @package scorer.rankiqa
about: RankIQA, a network trained to rank synthetic distortions
kind: perceptual
range: the checkpoint's
licence: MIT
_target_: fiqa_lab.scorers.rankiqa.RankIqa
aligner: null
higher_is_better: null  # For a converted Caffe file, say whether its scores rise with quality.
weights: null
source: {train: rankiqa}
layouts:
  - backbone: {name: vgg16}
    preprocess: {size: 224, order: bgr, mean: 0.0, std: 1.0}
    head: {name: linear}
    keys:  # The authors' file FT_tid2013 calls its dense layers fc6_m and fc7_m.
      [[fc6_m., backbone.fc6.], [fc7_m., backbone.fc7.], [fc8_m., head.], [fc8., head.], ["", backbone.]]
