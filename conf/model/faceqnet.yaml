defaults:
  - override /scorer@_global_.scorer: [norm]

name: faceqnet
about: FaceQnet, a regressor on the similarity to each person's best image
_target_: fiqa_lab.models.regressor.Regressor
labeller: fiqa_lab.models.faceqnet.faceqnet_labels
presets:
  paper: &paper  # a new head on a frozen recogniser; the optimiser's settings are ours
    references: null  # a table of each person's best image; by default the scorer picks it
    views: 0
    backbone: recognizer
    head: {name: mlp}
    tune: 0
    freeze_norm: true
    loss: l2
    standardise: true
    balanced: false
    mirror: true
    optimizer: {name: adam}
    lr: 0.0
    head_lr: 1.0e-3
    clip: null
    batch_size: 128
    epochs: 20
    epoch_size: null
    milestones: null
  laptop:
    <<: *paper
    views: 1
    head: {name: map, dropout: 0.5}
    tune: 45  # the whole of EdgeFace's last stage
    lr: 3.0e-4
    head_lr: null
    head_lr_sum: 0.6
    batch_size: 32
    epochs: 2
    epoch_size: 4000
