"""Loads the face detectors with their publishers' weights, and runs them on a CPU or a GPU.

The detectors' logic is in ``fiqa_lab.core.detection``, which does without PyTorch. This package
adds what needs it. Start with ``loaders``, whose functions the files in ``conf/aligner`` name.
``networks`` runs a network on any device, ``mtcnn`` batches MTCNN, and ``warp`` crops on a GPU.
"""
