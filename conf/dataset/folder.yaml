name: folder
about: One folder per person
_target_: fiqa_lab.data.readers.folder.read
root: null  # The folder that holds the people's folders.
attributes: null  # A CSV file of further labels, such as sex, with an identity or an image column.
split: null  # Keeps only the images with this value in the split column, such as test.
max_images: null  # Keeps at most this many images, chosen at random by the seed.
