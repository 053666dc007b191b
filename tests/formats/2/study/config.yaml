seed: 0
overwrite: false
cache: true
batch_size: 32
trainer:
  accelerator: auto
  devices: 1
  num_nodes: 1
  strategy: auto
mlflow:
  uri: null
  experiment: fiqa_lab
  upload_rows: false
  upload_faces: false
out: s2
study: quality
cache_features_gb: 4.0
groups: null
usual_groups:
- condition
erc:
  convention: fixed
  fmr: 0.001
  limits:
  - 0.2
  - 0.3
  starting_fnmr: null
  resamples: 0
  shuffles: 199
report:
  faces: true
alignment: null
recognizer:
  arcface:
    about: ArcFace ResNet-50 from insightface's buffalo_l pack
    licence: Non-commercial research only
    _target_: fiqa_lab.recognizers.onnx_file.OnnxRecognizer
    native: scrfd
    weights: null
    source:
      files:
      - w600k_r50.onnx
      url: https://github.com/deepinsight/insightface/releases/download/v0.7/buffalo_l.zip
    order: rgb
    mean: 127.5
    std: 127.5
aligner:
  native:
    about: Each network gets the crop that its weights were trained on
scorer:
  file:
    about: Another tool's scores, from CSV, OFIQ's CSV, text or pickle
    kind: external
    range: the tool's
    _target_: fiqa_lab.scorers.file.File
    aligner: null
    path: q.csv
    lower_is_better: []
pairs:
  name: auto
  max_per_identity: 25
  mated: 100000
  non_mated: 300000
dataset:
  name: comparisons
  about: Another matcher's a, b, mated and similarity; needs no images
  _target_: fiqa_lab.data.comparisons.read
  path: pairs.csv
  attributes: null
  split: null
  max_images: null
