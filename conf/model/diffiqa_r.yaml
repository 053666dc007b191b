# DifFIQA(R) learns to imitate a slow quality method, its teacher, which scorer= names.
# The preset 'paper' follows the published recipe. 'laptop', the default, is a short run for a CPU.
# Change a setting with model.KEY=VALUE. Those that all models share are listed in docs/training.md.
defaults:
  - override /scorer@_global_.scorer: [diffiqa]  # This is the paper's teacher. scorer= names another.

name: diffiqa_r
about: DifFIQA(R), a regressor distilled from DifFIQA or from any scorer
_target_: fiqa_lab.models.regressor.Regressor
labeller: fiqa_lab.models.diffiqa_r.teacher_scores
for_teacher: [repeats]  # These settings are read by the teacher's YAML, not by the model.
validation_people: {paper: 0.1}  # The authors hold out every tenth image. We hold out whole people.
presets:
  paper: &paper
    repeats: 10  # How many draws of noise scorer=diffiqa averages for each label.
    label_images: null  # How many images the teacher labels. With null, it labels all.
    backbone: recognizer
    head: {name: linear}
    tune: 100
    freeze_norm: false
    loss: l1
    standardise: false  # Whether the head starts at the labels' mean and scale.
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
    milestones: null  # Without milestones, the learning rates follow a cosine.
    freeze_norm: true
    batch_size: 32
    # A briefly trained diffusion model adds nothing to the scorer mirror, so that is the teacher.
    # With scorer=diffiqa, or any setting of it such as scorer.diffiqa.weights, diffiqa teaches.
    default_teacher: mirror
    repeats: 1
    label_images: 5000
    head: {name: map, dropout: 0.5}  # So few labels cannot reshape the embedding for a linear head.
    tune: 45  # This many of the backbone's last tensors learn. It is EdgeFace's whole last stage.
    loss: l2  # Poor faces are rare and have far lower labels, which the absolute error neglects.
    standardise: true
    mirror: true
    lr: 3.0e-4
    head_lr: null
    head_lr_sum: 0.6
    epochs: 3
    select: loss  # This keeps the epoch that imitates the teacher best.
