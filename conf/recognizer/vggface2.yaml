# @package recognizer.vggface2
about: SE-ResNet-50 trained on VGGFace2
licence: CC BY-SA 4.0 (unconfirmed)
_target_: fiqa_lab.recognizers.recognizer.FromWeights
native: mtcnn_square
weights: null
source:
  files: [senet50_ft_dag.pth]
  url: https://www.robots.ox.ac.uk/~albanie/models/pytorch-mcn/senet50_ft_dag.pth
layouts:
  - backbone: {name: senet50}
    preprocess: {size: 224, order: rgb, mean: [131.0912, 103.8827, 91.4953], std: 1.0}
    keys: [[classifier., null], ["", backbone.]]
