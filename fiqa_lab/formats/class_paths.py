"""Where to find the classes and functions that earlier releases named by other import paths.

A YAML config file gives the import path of the class or function to call under Hydra's key
``_target_``. Users copy our YAML files, and stored results record them, so every path that was ever
released must keep working.
"""

#: Each released import path that no longer exists, with the path that takes its place.
MOVED = {
    "fiqa_lab.core.detector.Given": "fiqa_lab.core.detection.detector.GivenFaces",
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
    "fiqa_lab.faces.centerface.CenterFace": "fiqa_lab.detectors.loaders.load_centerface",
    "fiqa_lab.faces.mtcnn.MTCNN": "fiqa_lab.detectors.loaders.load_mtcnn",
    "fiqa_lab.faces.retinaface.RetinaFace": "fiqa_lab.detectors.loaders.load_retinaface",
    "fiqa_lab.faces.scrfd.SCRFD": "fiqa_lab.detectors.loaders.load_scrfd",
    "fiqa_lab.faces.yunet.YuNet": "fiqa_lab.detectors.loaders.load_yunet",
}


def current_path(path: str) -> str:
    """Returns the import path that is valid today: ``path`` itself, unless it has moved.

    Example:
        >>> current_path("fiqa_lab.faces.yunet.YuNet")
        'fiqa_lab.detectors.loaders.load_yunet'
    """
    return MOVED.get(path, path)
