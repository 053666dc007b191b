# @package recognizer.facenet_casia
about: FaceNet (Inception-ResNet-v1) trained on CASIA-WebFace
licence: MIT code; trained on research-only data
_target_: fiqa_lab.recognizers.recognizer.FromWeights
native: mtcnn_crop
weights: null
source:
  files: [20180408-102900-casia-webface.pt, facenet-casia-webface.pt]
  url: https://github.com/timesler/facenet-pytorch/releases/download/v2.2.9/20180408-102900-casia-webface.pt
layouts:
  - backbone: {name: facenet}
    preprocess: {size: 160, order: rgb, mean: 127.5, std: 128.0}
    keys: [[logits., null], ["", backbone.]]
