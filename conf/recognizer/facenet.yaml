# @package recognizer.facenet
about: FaceNet (Inception-ResNet-v1) trained on VGGFace2
licence: MIT code; trained on research-only data
_target_: fiqa_lab.recognizers.recognizer.FromWeights
native: mtcnn_crop
weights: null
source:
  files: [20180402-114759-vggface2.pt]
  url: https://github.com/timesler/facenet-pytorch/releases/download/v2.2.9/20180402-114759-vggface2.pt
layouts:
  - backbone: {name: facenet}
    preprocess: {size: 160, order: rgb, mean: 127.5, std: 128.0}
    keys: [[logits., null], ["", backbone.]]
