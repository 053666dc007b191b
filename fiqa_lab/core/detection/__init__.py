"""Finding faces in photographs, and following them through a video."""
