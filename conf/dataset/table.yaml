name: table
about: A CSV file with image, identity and any attributes
_target_: fiqa_lab.data.readers.table.read
path: null  # The CSV file.
root: null  # The folder from which the table's paths start. By default, it is the table's folder.
attributes: null  # A CSV file of further labels, such as sex, with an identity or an image column.
split: null  # Keeps only the images with this value in the split column, such as test.
max_images: null  # Keeps at most this many images, chosen at random by the seed.
