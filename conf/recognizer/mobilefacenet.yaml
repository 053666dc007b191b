# @package recognizer.mobilefacenet
about: MobileFaceNet, 4 MB and quick on a CPU
licence: Apache-2.0; trained on MS-Celeb-1M, which is research-only data
_target_: fiqa_lab.recognizers.recognizer.FromWeights
native: retinaface
weights: null
source:
  files: [mobilefacenet.pt]
  url: https://github.com/foamliu/MobileFaceNet/raw/master/weights/mobilefacenet.pt
  sha256: 90a00ba1d8b0b688af3deb731ed53dca582e6106805d1bc3cfdef55f570493f4
layouts:
  - backbone: {name: mobilefacenet}
    preprocess: {size: 112, order: rgb, mean: [123.675, 116.28, 103.53], std: [58.395, 57.12, 57.375]}
