"""One reader per layout, each giving the same table of images and attributes."""
