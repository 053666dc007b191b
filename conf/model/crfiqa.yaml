name: crfiqa
about: CR-FIQA, ArcFace classification with a certainty-ratio head
_target_: fiqa_lab.models.crfiqa.CrFiqa
presets:
  paper: &paper  # variant L
    margin: 0.5
    weight: 10
    shifted: true  # false gives the target of the authors' code
    running_label: false  # true is CARPM-FIQA
    least_images: 1
    train_centres: true
    backbone:
      backbone: {name: iresnet, depth: 100}
      preprocess: {size: 112, order: rgb, mean: 127.5, std: 127.5}
    head: {name: linear}
    dropout: 0.4
    tune: null
    freeze_norm: false
    mirror: true
    degrade: 0.0
    optimizer: {name: sgd, momentum: 0.9, weight_decay: 5.0e-4}
    lr: 0.1
    head_lr: 0.1
    clip: 5
    batch_size: 512
    epochs: 18
    epoch_size: null
    milestones: [7, 13]
    gamma: 0.1
  laptop:
    <<: *paper
    optimizer: {name: adamw, weight_decay: 0.01}
    milestones: null  # a cosine schedule
    freeze_norm: true
    batch_size: 32
    backbone: recognizer
    least_images: 2
    train_centres: false
    weight: 5000  # in a short run, the classes are known and the head is not
    head: {name: map, dropout: 0.5}  # a short run cannot reshape an embedding for a linear head
    output: [0.1, 0.5]
    dropout: 0.0
    tune: 47  # the whole of EdgeFace's last stage
    degrade: 0.1
    lr: 6.0e-4
    head_lr: null
    head_lr_sum: 1.2
    epochs: 3
