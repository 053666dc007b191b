"""Data sets of face images, and the tables that the package reads and writes.

Start with ``dataset``, which defines ``Dataset``: a table of images and their labels, with a way to
read each image. ``readers`` makes one from each supported layout of files. ``preparation`` then
adds the user's attributes and picks a split or a subset, and ``groups`` and ``population`` sort the
images into the groups that are compared. ``faults`` simulates poor images. ``tables`` handles CSV
files, ``label_tables`` reads tables of labels, ``score_files`` reads other tools' quality scores,
and ``score_tables`` writes ours. ``table_formats`` handles Parquet, Feather and JSON.
"""
