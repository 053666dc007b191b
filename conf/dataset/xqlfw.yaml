name: xqlfw
about: Cross-Quality LFW
_target_: fiqa_lab.data.readers.lfw.read_xqlfw
root: null  # The folder into which the data set was unpacked.
path: null  # The file xqlfw_pairs.txt. By default, it is sought below and above the root.
attributes: null  # A CSV file of further labels, such as sex, with an identity or an image column.
split: null  # Keeps only the images with this value in the split column, such as test.
max_images: null  # Keeps at most this many images, chosen at random by the seed.
