name: recordio
about: An MXNet RecordIO training set, such as MS1MV3
_target_: fiqa_lab.data.readers.recordio.read
root: null  # The folder that holds train.rec and train.idx.
attributes: null  # A CSV file of further labels, such as sex, with an identity or an image column.
split: null  # Keeps only the images with this value in the split column, such as test.
max_images: null  # Keeps at most this many images, chosen at random by the seed.
