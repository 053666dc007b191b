# @package recognizer.checkpoint
about: A crfiqa, magface, tiny or own classifier trained here, or the official file of CR-FIQA or MagFace
_target_: fiqa_lab.recognizers.recognizer.FromWeights
native: retinaface
weights: null
source: {train: crfiqa}
layouts:  # The first layout fits CR-FIQA's published files, and the second fits MagFace's.
  - backbone: {name: iresnet}
    preprocess: {size: 112, order: rgb, mean: 127.5, std: 127.5}
    head: {name: linear}
    keys: [[qs., head.], ["", backbone.]]
  - backbone: {name: iresnet, eps: 2.0e-5}
    preprocess: {size: 112, order: bgr, mean: 0.0, std: 255.0}
    head: {name: norm}
    keys: [[features.module., backbone.], [features., backbone.], ["", null]]
