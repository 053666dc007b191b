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
  name: ddpm
  about: DifFIQA's diffusion model, for scorer=diffiqa
  _target_: fiqa_lab.models.ddpm.Ddpm
  presets:
    paper:
      widths: null
      mirror: true
      optimizer:
        name: adam
        betas:
        - 0.9
        - 0.99
      lr: 8.0e-05
      clip: null
      batch_size: 16
      accumulate: 4
      epochs: 100
      epoch_size: 64000
      validation_size: 512
      milestones: []
      gamma: 1
    laptop:
      widths:
      - 16
      - 32
      mirror: true
      optimizer:
        name: adam
        betas:
        - 0.9
        - 0.99
      lr: 0.003
      clip: 1
      batch_size: 8
      accumulate: 1
      epochs: 3
      epoch_size: 1600
      validation_size: 128
      milestones: null
      gamma: 1
  widths:
  - 8
  epochs: 2
  epoch_size: 2
  batch_size: 2
  validation_size: 2
