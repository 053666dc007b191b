"""The import paths that released YAML files named, and where each class or function is today.

Users copy our YAML files, and stored results record them, so these paths must keep working.
"""

MOVED = {
    "fiqa_lab.core.detector.Given": "fiqa_lab.core.detection.detector.Given",
    "fiqa_lab.core.detector.WholeImage": "fiqa_lab.core.detection.detector.WholeImage",
    "fiqa_lab.data.bfw.read": "fiqa_lab.data.readers.bfw.read",
    "fiqa_lab.data.bin_pack.read": "fiqa_lab.data.readers.bin_pack.read",
    "fiqa_lab.data.cfp.read": "fiqa_lab.data.readers.cfp.read",
    "fiqa_lab.data.comparisons.read": "fiqa_lab.data.readers.comparisons.read",
    "fiqa_lab.data.demo.read": "fiqa_lab.data.readers.demo.read",
    "fiqa_lab.data.folder.read": "fiqa_lab.data.readers.folder.read",
    "fiqa_lab.data.ijb.read": "fiqa_lab.data.readers.ijb.read",
    "fiqa_lab.data.lfw.read": "fiqa_lab.data.readers.lfw.read",
    "fiqa_lab.data.lfw.read_xqlfw": "fiqa_lab.data.readers.lfw.read_xqlfw",
    "fiqa_lab.data.pair_list.read": "fiqa_lab.data.readers.pair_list.read",
    "fiqa_lab.data.recordio.read": "fiqa_lab.data.readers.recordio.read",
    "fiqa_lab.data.scface.read": "fiqa_lab.data.readers.scface.read",
    "fiqa_lab.data.table.read": "fiqa_lab.data.readers.table.read",
    "fiqa_lab.faces.centerface.CenterFace": "fiqa_lab.detectors.centerface.CenterFace",
    "fiqa_lab.faces.mtcnn.MTCNN": "fiqa_lab.detectors.mtcnn.MTCNN",
    "fiqa_lab.faces.retinaface.RetinaFace": "fiqa_lab.detectors.retinaface.RetinaFace",
    "fiqa_lab.faces.scrfd.SCRFD": "fiqa_lab.detectors.scrfd.SCRFD",
    "fiqa_lab.faces.yunet.YuNet": "fiqa_lab.detectors.yunet.YuNet",
}


def current_path(path: str) -> str:
    """Today's import path for ``path``: the same, unless its class or function has moved."""
    return MOVED.get(path, path)
