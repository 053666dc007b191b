seed: 0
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
out: finished
reuse: false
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
  name: mine
  about: Swift, a small quality model that tolerates misalignment and gives reasons
  _target_: fiqa_lab.models.swift.Swift
  labeller: fiqa_lab.models.swift_labels.SwiftLabeller
  presets:
    laptop:
      start: null
      views: 6
      ridge: 1.0
      own_share: 0.25
      first_weight: 10.0
      clean_share: 0.7
      focus: 2.0
      reasons: 0.15
      imitation: 2.0
      backbone:
        _target_: sample_plugins.Body
      half: true
      head:
        name: reasons
      loss: smooth_l1
      standardise: false
      select: loss
      optimizer:
        name: adamw
        weight_decay: 0.05
      lr: 0.0008
      head_lr: 0.001
      clip: 5
      batch_size: 32
      epochs: 6
      epoch_size: 10000
      milestones: null
    paper:
      start: null
      views: 6
      ridge: 1.0
      own_share: 0.25
      first_weight: 10.0
      clean_share: 0.7
      focus: 2.0
      reasons: 0.15
      imitation: 2.0
      backbone:
        _target_: sample_plugins.Body
      half: true
      head:
        name: reasons
      loss: smooth_l1
      standardise: false
      select: loss
      optimizer:
        name: adamw
        weight_decay: 0.05
      lr: 0.0008
      head_lr: 0.001
      clip: 5
      batch_size: 256
      epochs: 20
      epoch_size: null
      milestones: null
      tune: null
  views: 1
  epochs: 1
  epoch_size: 8
  batch_size: 8
