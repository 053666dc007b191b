# @package scorer.lightqnet
about: LightQNet, a small network trained on pairs near the decision threshold
kind: utility
range: 0 to 1
licence: MIT; trained on MS-Celeb-1M, which is research-only data
_target_: fiqa_lab.scorers.learned.Learned
model: lightqnet
native: retinaface
aligner: null
weights: null  # With null, it is the authors' published model.
source:
  files: [lightqnet-dm100.pb]
  url: https://github.com/KaenChan/lightqnet/raw/1f27601e441b653ffb468114cdbd55b8aa2821ad/lightqnet-dm100.pb
  sha256: 057b8ea2714953b70745934bcd7a927f4676a827a55509a2adc64e7282f836f3
  train: lightqnet
layouts:
  - backbone: {name: lightqnet, size: 96}
    preprocess: {size: 112, order: rgb, mean: 128.0, std: 128.0}
    head: {name: probability}
    keys: [[UncertaintyModule.MobilenetV3., backbone.layers.], [UncertaintyModule.Bottleneck., head.]]
