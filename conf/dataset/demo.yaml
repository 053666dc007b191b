defaults:
  - override /recognizer@_global_.recognizer: [tiny]
  - override /aligner@_global_.aligner: [mtcnn]
  - override /scorer@_global_.scorer: [swift, norm, serfiq, faceqan_quick, grafiqs, random]

name: demo
about: Ten faces from the installed packages under simulated capture conditions
_target_: fiqa_lab.data.demo.read
seed: ${seed}
attributes: null  # a CSV file keyed by identity or image
split: null
max_images: null  # a seeded subset
