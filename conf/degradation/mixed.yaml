# A quarter of the images stay clean. Each of the others gets one of the kinds of fault that the
# models here are trained on.
conditions: [clean, clean, clean, blur, motion, noise, jpeg, low_resolution, dark, bright, haze, occlusion]
strength: [0.2, 1.0]  # Each fault's strength is drawn from this range, on a scale from 0 to 1.
