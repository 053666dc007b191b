defaults:
  - override /scorer@_global_.scorer: [diffiqa]

name: ediffiqa
about: eDifFIQA, distilled labels corrected by class centres
_target_: fiqa_lab.models.ediffiqa.EDifFiqa
labeller: fiqa_lab.models.diffiqa_r.teacher_scores
for_teacher: [repeats]  # its YAML reads this
presets:
  paper: &paper
    repeats: 10  # of the DifFIQA teacher
    label_images: null
    top: 0.2
    least_images: 10
    backbone: recognizer
    head: {name: mlp}
    tune: 100
    freeze_norm: false
    standardise: false
    balanced: false
    mirror: false
    optimizer: {name: adam}
    lr: 1.0e-4
    head_lr: 1.0e-3
    clip: 5
    batch_size: 128
    epochs: 3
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
    top: 1.0  # with few images a person, any stricter choice would drop all the poor faces
    least_images: 1
    head: {name: map, dropout: 0.5}
    tune: 45  # the whole of EdgeFace's last stage
    standardise: true
    lr: 3.0e-4
    head_lr: null
    head_lr_sum: 0.6
    epochs: 3
