name: scface
about: SCFace, surveillance cameras at three distances against mugshots
_target_: fiqa_lab.data.readers.scface.read
root: null  # The folder into which the data set was unpacked.
attributes: null  # A CSV file of further labels, such as sex, with an identity or an image column.
split: null  # Keeps only the images with this value in the split column, such as test.
max_images: null  # Keeps at most this many images, chosen at random by the seed.
