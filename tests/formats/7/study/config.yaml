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
out: study
reuse: false
train_seed: 0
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
  starting_fnmr: 0.3
  resamples: 20
  shuffles: 0
audit:
  margin: 1.25
  auc_margin: 0.02
  score_margin: 0.2
costs: once
calibration: null
threshold: null
report:
  faces: true
alignment: null
recognizer:
  tiny:
    about: A small distilled recogniser, for the demo and tests only
    licence: Research only; learnt from LFW
    _target_: fiqa_lab.recognizers.recognizer.FromWeights
    native: mtcnn
    weights: null
    source:
      files:
      - tiny.ckpt
      bundled: true
      train: tiny
aligner:
  none:
    about: For ready crops, which are only resized
    _target_: fiqa_lab.core.detection.detector.WholeImage
    box: 1.0
scorer:
  norm:
    about: Length of the recogniser's raw embedding
    kind: utility
    range: above 0; the scale is the recogniser's
    _target_: fiqa_lab.scorers.norm.Norm
    recognizer: null
    aligner: null
  random:
    about: A seeded random number, the baseline
    kind: baseline
    range: 0 to 1
    _target_: fiqa_lab.scorers.random.Random
    aligner: null
    seed: 0
pairs:
  name: auto
  max_per_identity: 25
  mated: 100000
  non_mated: 300000
dataset:
  name: folder
  about: One folder per person
  _target_: fiqa_lab.data.readers.folder.read
  root: patterns
  attributes: null
  split: null
  max_images: null
