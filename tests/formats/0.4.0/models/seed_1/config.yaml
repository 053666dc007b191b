seed: 1
overwrite: false
cache: true
batch_size: 32
trainer:
  accelerator: auto
  devices: 1
  num_nodes: 1
  strategy: auto
  max_epochs: null
  precision: 32
mlflow:
  uri: null
  experiment: fiqa_lab
  upload_rows: false
  upload_faces: false
out: models/seed_1
reuse: true
preset: laptop
groups: null
usual_groups:
- sex
- race
validation:
  people: 0.2
  max_images: 5000
  starting_fnmr: 0.1
workers: 0
memory_gb: 2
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
    _target_: fiqa_lab.core.detector.WholeImage
    box: 1.0
pairs:
  name: auto
  max_per_identity: 25
  mated: 100000
  non_mated: 300000
dataset:
  name: folder
  about: One folder per person
  _target_: fiqa_lab.data.folder.read
  root: patterns
  attributes: null
  split: train
  max_images: null
model:
  about: A very small network
  _target_: sample_plugins.Stoppable
  backbone:
    _target_: sample_plugins.Body
  labeller: sample_plugins.spread
  epochs: 2
  batch_size: 8
  name: student
