name: celeba
about: CelebA, with its attributes, people and splits
_target_: fiqa_lab.data.readers.celeba.read
root: null  # The folder that holds its images and its tables.
attributes: null  # A CSV file of further labels, such as sex, with an identity or an image column.
split: null  # Keeps only the images with this value in the split column, such as test.
max_images: null  # Keeps at most this many images, chosen at random by the seed.
