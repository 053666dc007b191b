name: several
about: What 'dataset=[lfw,cfp]' stands for in training
parts: {}  # set as in dataset.lfw.root=LFW
attributes: null  # these three hold for each part that does not set its own
split: null
max_images: null
