defaults:
  - override /scorer@_global_.scorer: [diffiqa]

name: diffiqa_r
about: DifFIQA(R), a regressor distilled from DifFIQA or from any scorer
_target_: fiqa_lab.models.regressor.Regressor
labeller: fiqa_lab.models.diffiqa_r.teacher_scores
for_teacher: [repeats]  # its YAML reads this
presets:
  paper: &paper
    repeats: 10  # of the DifFIQA teacher
    label_images: null
    backbone: recognizer
    head: {name: linear}
    tune: 100
    freeze_norm: false
    loss: l1
    standardise: false
    balanced: false
    mirror: false
    optimizer: {name: adam}
    lr: 1.0e-4
    head_lr: 1.0e-3
    clip: 5
    batch_size: 128
    epochs: 1
    epoch_size: null
    milestones: []
    gamma: 1
  laptop:
    <<: *paper
    optimizer: {name: adamw, weight_decay: 0.01}
    milestones: null  # a cosine schedule
    freeze_norm: true
    batch_size: 32
    repeats: 1
    label_images: 2000
    head: {name: map, dropout: 0.5}  # so few labels cannot reshape an embedding for a linear head
    tune: 45  # the whole of EdgeFace's last stage
    standardise: true
    mirror: true
    lr: 3.0e-4
    head_lr: null
    head_lr_sum: 0.6
    epochs: 3
