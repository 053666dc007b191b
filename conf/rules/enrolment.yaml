# Rules for a photograph that is to be kept as a person's reference. docs/rules.md explains them.
max_faces: 1  # Nobody else is in the picture.
min_margin: 0  # The face is wholly in the frame. This is the room around it, as a share of its width.
min_eye_distance: 32  # The face is large enough. This is in pixels.
max_roll: 20  # The face is roughly upright. This is in degrees.
