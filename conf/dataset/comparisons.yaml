# There are no images to score, so the quality scores are read from a file too.
defaults:
  - override /scorer@_global_.scorer: [file]

name: comparisons
about: Another matcher's a, b, mated and similarity; needs no images
_target_: fiqa_lab.data.readers.comparisons.read
path: null  # A CSV file with the columns a, b, mated (1 for one person) and similarity.
attributes: null  # A CSV file of further labels, such as sex, with an identity or an image column.
split: null  # Keeps only the images with this value in the split column, such as test.
max_images: null  # Keeps at most this many images, chosen at random by the seed.
