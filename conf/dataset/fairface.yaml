name: fairface
about: FairFace, with sex, race and age, and one photograph of each person
_target_: fiqa_lab.data.readers.table.read
path: null  # Its table of labels, such as fairface_label_train.csv.
root: null  # The folder from which the table's paths start. By default, it is the table's folder.
attributes: null  # A CSV file of further labels, such as graded faults, with an image column.
split: null  # Keeps only the images with this value in the split column, such as test.
max_images: null  # Keeps at most this many images, chosen at random by the seed.
