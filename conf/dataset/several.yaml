name: several
about: What 'dataset=[lfw,cfp]' stands for in training
parts: {}  # This is filled from the list. Set one data set's values as in dataset.lfw.root=FOLDER.
# The three settings below hold for each data set that does not set its own.
attributes: null
split: null
max_images: null
