"""Small trees of real faces in the layouts of the data sets that we do not have."""

import io
import pickle
import struct

import numpy as np
from PIL import Image

from fiqa_lab.core.aligner import TEMPLATE
from fiqa_lab.data.readers.bfw import SUBGROUPS


def put(path, image):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(image).save(path, "JPEG", quality=95)


def write(path, lines):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes("".join(f"{line}\r\n" for line in lines).encode())


def jpeg(image):
    Image.fromarray(image[45:157, 44:156]).save(file := io.BytesIO(), "JPEG")
    return file.getvalue()


def lfw(root, shots, folder="lfw", pairs="pairs.txt"):
    """Five folds of one mated and one non-mated pair; only people 4 and 8 are in the fifth."""
    for person, images in enumerate(shots):
        for number, image in enumerate(images[:3], 1):
            put(root / folder / f"P_{person}/P_{person}_{number:04}.jpg", image)
    folds = [f"P_{p}\t1\t2\r\nP_{p}\t1\tP_{p + 4}\t3" for p in range(5)]
    write(root / pairs, ["5\t1", *folds])
    return root


def bfw(root, shots, edition="uncropped-face-samples"):
    for person, subgroup in enumerate(SUBGROUPS):
        for number, image in enumerate(shots[person][:3]):
            put(
                root / "BFW" / edition / "faces" / subgroup / f"n00000{person}/000{number}_01.jpg",
                image,
            )
    one = "asian_females/n000000/000"
    two = "asian_males/n000001/000"
    rows = [
        f"1,{one}0_01.jpg,{one}1_01.jpg,1",
        f"1,{one}0_01.jpg,{two}1_01.jpg,0",
        f"2,{one}1_01.jpg,{one}0_01.jpg,1",
    ]
    write(
        root / "BFW/bfw-v0.1.5-datatable.csv",
        [",fold,p1,p2,label"] + [f"{i},{row}" for i, row in enumerate(rows)],
    )
    return root


def ijb(root, shots, edition="ijbb"):
    """Each person has two templates: a still with a two-frame video, and a still."""
    folder = root / "ijb" / edition.upper()
    points = []
    members = []
    landmarks = " ".join(f"{x:.2f}" for x in (TEMPLATE + 44 + 40j).view(float))
    for person, images in enumerate(shots):
        for number, (template, media) in enumerate([(10, 1), (10, 2), (10, 2), (15, 3)]):
            name = f"{len(points) + 1}.jpg"
            put(folder / "loose_crop" / name, images[number])
            points.append(f"{name} {landmarks} {0.5 + 0.1 * number}")
            members.append(f"{name} {100 * person + template} {1000 * person + media}")
    pairs = [
        f"{100 * a + 10} {100 * b + 15} {int(a == b)}"
        for a in range(len(shots))
        for b in range(len(shots))
    ]
    for name, lines in (
        ("name_5pts_score", points),
        ("face_tid_mid", members),
        ("template_pair_label", pairs),
    ):
        write(folder / f"meta/{edition}_{name}.txt", lines)
    return root


def scface(root, shots):
    folder = root / "SCface_database"
    for subject, images in enumerate(shots, 1):
        put(folder / f"mugshot_frontal_cropped_all/{subject:03}_frontal.JPG", images[0])
        put(folder / f"surveillance_cameras_all/{subject:03}_cam1_1.jpg", images[1])
        for distance, image in ((1, images[4]), (2, images[1]), (3, images[2])):
            for camera in (1, 6):  # 6 is infrared; distance 3 lacks the camera folders
                below = f"cam_{camera}" * (distance < 3)
                put(
                    folder
                    / f"surveillance_cameras_distance_{distance}"
                    / below
                    / f"{subject:03}_cam{camera}_{distance}.jpg",
                    image,
                )
    write(
        folder / "features.txt",
        ["notes"] * 10 + [f"{s:03}\t1.1.1980\t{s % 2}\t0\t0\t0" for s in range(1, len(shots) + 1)],
    )
    return root


def pack(path, images, flags, protocol=2):
    path.write_bytes(pickle.dumps((images, flags), protocol))
    return path


MAGIC = bytes.fromhex("0a23d7ce")


def record(labels, body):
    many = len(labels) > 1
    payload = struct.pack("<IfQQ", len(labels) * many, labels[0] * (not many), 1, 0)
    parts = (payload + np.array(labels * many, "<f4").tobytes() + body).split(MAGIC)
    flags = [0] if len(parts) == 1 else [1] + [2] * (len(parts) - 2) + [3]
    return b"".join(
        MAGIC + struct.pack("<I", flag << 29 | len(part)) + part + bytes(-len(part) % 4)
        for flag, part in zip(flags, parts, strict=True)
    )


def recordio(root, labelled, header=True):
    records = [record(labels, body) for labels, body in labelled]
    if header:
        records = [
            record([len(records) + 1, len(records) + 2], b""),
            *records,
            record([1, len(records) + 1], b""),
        ]
    root.mkdir(exist_ok=True)
    (root / "train.rec").write_bytes(b"".join(records))
    offsets = np.cumsum([0, *map(len, records)])[:-1]
    write(root / "train.idx", [f"{key}\t{offset}" for key, offset in enumerate(offsets)])
    return root
