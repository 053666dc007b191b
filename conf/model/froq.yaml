name: froq
about: FROQ, a choice of the recogniser's layers whose norms track quality
_target_: fiqa_lab.models.froq.Froq
labeller: fiqa_lab.models.froq.robustness
presets:
  paper: &paper
    label_images: null  # each costs 75 passes of the recogniser
    candidates: 10
  laptop:
    <<: *paper
    label_images: 500
