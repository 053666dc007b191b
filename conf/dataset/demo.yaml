# The demo selects parts that need no download.
defaults:
  - override /recognizer@_global_.recognizer: [tiny]
  - override /aligner@_global_.aligner: [mtcnn]
  - override /scorer@_global_.scorer: [swift, norm, serfiq, faceqan_quick, grafiqs, random]

name: demo
about: Ten faces from the installed packages under simulated capture conditions
_target_: fiqa_lab.data.readers.demo.read
seed: ${seed}  # Seeds the simulated shots.
# The target false match rate, as ten faces give too few pairs for the default erc.fmr.
usual_fmr: 0.01
attributes: null  # A CSV file of further labels, such as sex, with an identity or an image column.
split: null  # Keeps only the images with this value in the split column, such as test.
max_images: null  # Keeps at most this many images, chosen at random by the seed.
