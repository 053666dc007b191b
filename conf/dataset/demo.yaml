defaults:
  - override /recognizer@_global_.recognizer: [tiny]
  - override /aligner@_global_.aligner: [mtcnn]
  - override /scorer@_global_.scorer: [swift, norm, serfiq, faceqan_quick, grafiqs, random]

name: demo
about: Ten faces from the installed packages under simulated capture conditions
_target_: fiqa_lab.data.readers.demo.read
seed: ${seed}
usual_fmr: 0.01  # ten faces give too few pairs for the default of erc.fmr
attributes: null  # a CSV file keyed by identity or image
split: null
max_images: null  # a seeded subset
