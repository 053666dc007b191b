name: ijbb
about: IJB-B, insightface's release, compared by template
_target_: fiqa_lab.data.readers.ijb.read
root: null  # The folder into which the data set was unpacked.
edition: ijbb  # The prefix of the text files in the data set's meta folder.
attributes: null  # A CSV file of further labels, such as sex, with an identity or an image column.
split: null  # Keeps only the images with this value in the split column, such as test.
max_images: null  # Keeps at most this many images, chosen at random by the seed.
