name: lfw
about: Labeled Faces in the Wild, downloaded if no root is given
_target_: fiqa_lab.data.readers.lfw.read
# The folder into which the data set was unpacked. Without it, the files below are downloaded.
root: null
downloads:
  images:
    url: https://ndownloader.figshare.com/files/5976018
    sha256: 055f7d9c632d7370e6fb4afc7468d40f970c34a80d4c6f50ffec63f5a8d536c0
  pairs:
    url: https://ndownloader.figshare.com/files/5976006
    sha256: ea42330c62c92989f9d7c03237ed5d591365e89b3e649747777b70e692dc1592
attributes: null  # A CSV file of further labels, such as sex, with an identity or an image column.
split: null  # Keeps only the images with this value in the split column, such as test.
max_images: null  # Keeps at most this many images, chosen at random by the seed.
