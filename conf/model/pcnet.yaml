# PCNet learns scores whose lower one predicts the similarity of two images of one person.
# The preset 'paper' follows the published recipe. 'laptop', the default, is a short run for a CPU.
# Change a setting with model.KEY=VALUE. Those that all models share are listed in docs/training.md.
name: pcnet
about: PCNet, the pairwise minimum loss on mated pairs
_target_: fiqa_lab.models.pcnet.PcNet
presets:
  # This follows a description, with iresnet18 for ResNet-18. The optimiser's settings are ours.
  paper: &paper
    views: 4
    backbone:
      backbone: {name: iresnet, depth: 18}
      preprocess: {size: 112, order: rgb, mean: 127.5, std: 127.5}
    head: {name: linear}
    tune: null
    freeze_norm: false
    mirror: true
    optimizer: {name: adam}
    lr: 1.0e-3
    head_lr: 1.0e-3
    clip: 5
    batch_size: 128
    epochs: 20
    epoch_size: 256000
    milestones: null
  laptop:
    <<: *paper
    optimizer: {name: adamw, weight_decay: 0.01}
    milestones: null  # Without milestones, the learning rates follow a cosine.
    freeze_norm: true
    views: 1
    backbone: recognizer
    head: {name: map, dropout: 0.3}
    output: [0.15, 0.55]
    tune: 45  # This many of the backbone's last tensors learn. It covers EdgeFace's last stage.
    lr: 3.0e-4
    head_lr: null
    head_lr_sum: 0.6
    batch_size: 16
    epochs: 2
    epoch_size: 2500
    validation_size: 400
