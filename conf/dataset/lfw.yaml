name: lfw
about: Labeled Faces in the Wild, downloaded if no root is given
_target_: fiqa_lab.data.readers.lfw.read
root: null
downloads:
  images:
    url: https://ndownloader.figshare.com/files/5976018
    sha256: 055f7d9c632d7370e6fb4afc7468d40f970c34a80d4c6f50ffec63f5a8d536c0
  pairs:
    url: https://ndownloader.figshare.com/files/5976006
    sha256: ea42330c62c92989f9d7c03237ed5d591365e89b3e649747777b70e692dc1592
attributes: null  # a CSV file keyed by identity or image
split: null
max_images: null  # a seeded subset
