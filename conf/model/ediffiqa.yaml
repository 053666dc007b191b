# eDifFIQA imitates a teacher (scorer=), with lower labels for faces far from their person's centre.
# The preset 'paper' follows the published recipe. 'laptop', the default, is a short run for a CPU.
# Change a setting with model.KEY=VALUE. Those that all models share are listed in docs/training.md.
defaults:
  - override /scorer@_global_.scorer: [diffiqa]  # This is the paper's teacher. scorer= names another.

name: ediffiqa
about: eDifFIQA, distilled labels corrected by class centres
_target_: fiqa_lab.models.ediffiqa.EDifFiqa
labeller: fiqa_lab.models.diffiqa_r.teacher_scores
for_teacher: [repeats]  # These settings are read by the teacher's YAML, not by the model.
presets:
  paper: &paper
    repeats: 10  # How many draws of noise scorer=diffiqa averages for each label.
    label_images: null  # How many images the teacher labels. With null, it labels all.
    top: 0.2  # People's centres are made from this share of the images, from the best label down.
    least_images: 10  # People with fewer of those images than this are left out.
    backbone: recognizer
    head: {name: mlp}
    tune: 100
    freeze_norm: false
    standardise: false  # Whether the head starts at the labels' mean and scale.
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
    milestones: null  # Without milestones, the learning rates follow a cosine.
    freeze_norm: true
    batch_size: 32
    # A briefly trained diffusion model adds nothing to the scorer mirror, so that is the teacher.
    # With scorer=diffiqa, or any setting of it such as scorer.diffiqa.weights, diffiqa teaches.
    default_teacher: mirror
    repeats: 1
    label_images: 5000
    top: null  # Each face's centre is made from all the other images of its person.
    least_images: 1
    head: {name: map, dropout: 0.5}
    tune: 45  # This many of the backbone's last tensors learn. It is EdgeFace's whole last stage.
    relative_loss: true  # The score's error is squared, and divided by the targets' variance.
    standardise: true
    lr: 3.0e-4
    head_lr: null
    head_lr_sum: 0.6
    epochs: 3
