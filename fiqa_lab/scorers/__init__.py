"""One file per quality method: a batch of faces in, scores out. Higher is always better."""
