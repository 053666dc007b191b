# @package recognizer.adaface
about: AdaFace IR-101
licence: MIT code; trained on research-only data
_target_: fiqa_lab.recognizers.recognizer.FromWeights
native: mtcnn
weights: null
source:
  files: [adaface_ir101_webface12m.ckpt, adaface_ir101_webface4m.ckpt, adaface_ir101_ms1mv3.ckpt, adaface_ir101_ms1mv2.ckpt]
  page: https://drive.google.com/file/d/1dswnavflETcnAuplZj1IOKKP0eM8ITgT
layouts:
  - backbone: {name: adaface}
    preprocess: {size: 112, order: bgr, mean: 127.5, std: 127.5}
    keys: [[model., backbone.], [head., null]]
