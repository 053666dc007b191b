"""The distribution fiqa-lab-gate: what its wheel holds, and what a user meets in it.

The wheel is built here, and run by a Python that sees only the packages which the wheel asks for.
``make check-install`` installs it for real, with pip and uv.
"""

import json
import os
import re
import shutil
import subprocess
import sys
import tarfile
import tomllib
import zipfile
from importlib import metadata
from pathlib import Path

import av
import numpy as np
import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from PIL import Image

from fiqa_lab import Assessor
from fiqa_lab.core.provenance.hashes import sha256
from fiqa_lab.process.installation import EXTRAS

PROJECT = Path(__file__).parents[1]
GATE = PROJECT / "packaging/gate"
FULL = tomllib.loads((PROJECT / "pyproject.toml").read_text())["project"]
LIGHT = tomllib.loads((GATE / "pyproject.toml").read_text())["project"]
GREY_GATE = PROJECT / "tests/formats/bundle/4.zip"
PIXELS = np.random.default_rng(0).integers(0, 256, (64, 64, 3), "u1")


def build(kind, source, out):
    """Builds a wheel or an sdist as pip would, and returns its path."""
    program = f"import gate_backend; print(gate_backend.build_{kind}({str(out)!r}))"
    printed = subprocess.check_output([sys.executable, "-B", "-c", program], cwd=source, text=True)
    return out / printed.split()[-1]


def needed_by(requirements):
    """Returns the names of the distributions that installing these requirements brings."""
    names = set()
    for requirement in map(Requirement, requirements):
        if not requirement.marker or requirement.marker.evaluate({"extra": ""}):
            names.add(canonicalize_name(requirement.name))
            names |= needed_by(metadata.requires(requirement.name) or [])
    return names


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    """The wheel, built by way of an sdist in a clone where earlier builds left their files."""
    folder = tmp_path_factory.mktemp("gate")
    clone = folder / "clone"
    for name in ("packaging", "fiqa_lab", "checkpoints"):
        shutil.copytree(PROJECT / name, clone / name)
    shutil.copy(PROJECT / "LICENSE", clone)
    for stale in ("build/lib/fiqa_lab", "packaging/gate/build/lib/fiqa_lab", "fiqa_lab"):
        (clone / stale).mkdir(parents=True, exist_ok=True)
        (clone / stale / "stale.ckpt").write_text("weights")
    before = set(clone.rglob("*"))
    sdist = build("sdist", clone / "packaging/gate", folder)
    assert set(clone.rglob("*")) == before
    shutil.rmtree(clone)
    with tarfile.open(sdist) as archive:
        assert not [name for name in archive.getnames() if name.endswith(".ckpt")]
        archive.extractall(folder, filter="data")
    return build("wheel", folder / sdist.name.removesuffix(".tar.gz"), folder)


@pytest.fixture(scope="module")
def unpacked(wheel):
    with zipfile.ZipFile(wheel) as archive:
        archive.extractall(wheel.parent / "site")
    return wheel.parent / "site"


@pytest.fixture
def light(unpacked, tmp_path):
    """Runs a program in the light install, with any further packages, and returns what it says."""

    def run(program, also=()):
        site = tmp_path / "site"
        site.mkdir(exist_ok=True)
        for name in needed_by([*LIGHT["dependencies"], *also]):
            distribution = metadata.distribution(name)
            for top in {file.parts[0] for file in distribution.files} - {".."}:
                if not (site / top).exists():
                    (site / top).symlink_to(distribution.locate_file(top))
        environment = os.environ | {"PYTHONPATH": os.pathsep.join([str(unpacked), str(site)])}
        command = [sys.executable, "-S", "-c", PRELUDE + program]
        done = subprocess.run(command, env=environment, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return done.stdout, done.stderr

    return run


PRELUDE = f"""
import fiqa_lab
from contextlib import suppress
from fiqa_lab import cli

GREY_GATE = {str(GREY_GATE)!r}

def command(*words):
    with suppress(SystemExit):
        cli.main(words)

def refusal(function):
    try:
        function()
    except fiqa_lab.UserError as error:
        return str(error).splitlines()[0]
"""


def test_the_two_distributions_agree():
    for key in ("version", "license", "requires-python", "scripts"):
        assert LIGHT[key] == FULL[key]
    extras = LIGHT["optional-dependencies"]
    assert set(sum(extras.values(), LIGHT["dependencies"])) <= set(FULL["dependencies"])
    names = {extra: {Requirement(line).name for line in lines} for extra, lines in extras.items()}
    assert names == {extra: set(packages.values()) for extra, packages in EXTRAS.items()}


def test_the_manual_names_the_licence_of_every_package():
    page = (PROJECT / "docs/light_install.md").read_text()
    table = "".join(line for line in page.splitlines() if line.startswith("|"))
    everything = needed_by(sum(LIGHT["optional-dependencies"].values(), LIGHT["dependencies"]))
    assert everything <= set(re.findall(r"`([\w-]+)`", table))


def test_only_an_extra_brings_a_wheel_with_x264_or_x265():
    def has_gpl_codec(requirements):
        files = [file for name in needed_by(requirements) for file in metadata.files(name)]
        return any(re.match("libx26[45]", file.name) for file in files)

    extras = LIGHT["optional-dependencies"]
    if sys.platform != "darwin":  # where OpenCV's wheel has both, as the manual says
        assert not has_gpl_codec(LIGHT["dependencies"] + extras["serve"])
    assert has_gpl_codec(extras["heif"]) and has_gpl_codec(extras["video"])


def test_the_wheel_has_the_source_and_no_checkpoint(wheel, unpacked):
    with zipfile.ZipFile(wheel) as archive:
        names = set(archive.namelist())
    wanted = [*PROJECT.glob("fiqa_lab/**/*.py"), *PROJECT.glob("fiqa_lab/service/*.*")]
    assert {file.relative_to(PROJECT).as_posix() for file in wanted} <= names
    assert not [name for name in names if re.search(r"\.ckpt$|/conf/|/checkpoints/", name)]
    assert any(name.endswith("licenses/LICENSE") for name in names)
    hashes = json.loads((unpacked / "fiqa_lab/weights_hashes.json").read_text())
    assert hashes == {file.stem: sha256(file) for file in PROJECT.glob("checkpoints/*.ckpt")}


def test_a_bundle_scores_as_in_the_full_install(light):
    names = ["a.jpg", "a.png", "a.webp", "a.avif"]
    for name in names:
        Image.fromarray(PIXELS).save(name)
    program = f"print([r.score for r in fiqa_lab.Assessor.load(GREY_GATE).stream({names})])"
    printed, warned = light(program)
    assert json.loads(printed) == [r.score for r in Assessor.load(GREY_GATE).stream(names)]
    assert not warned


def test_retired_weights_are_recognised_without_their_checkpoints(light):
    with zipfile.ZipFile(GREY_GATE) as new, zipfile.ZipFile("old.zip", "w") as old:
        manifest = json.loads(new.read("gate.json"))
        manifest["scorer"]["name"] = "swift"
        manifest["scorer"]["weights"] = sha256(PROJECT / "checkpoints/swift_v1.ckpt")
        old.writestr("gate.json", json.dumps(manifest))
        for name in manifest["sha256"]:
            old.writestr(name, new.read(name))
    printed, warned = light("print(fiqa_lab.Assessor.load('old.zip').describe()['scorer'])")
    assert printed == "swift_v1\n"
    assert "The scorer in use is swift_v1" in warned


def test_what_needs_an_extra_names_it(light):
    Image.fromarray(PIXELS).save("photo.jpg", "HEIF")  # as some programs misname it
    write_video("clip.mp4")
    program = """
gate = fiqa_lab.Assessor.load(GREY_GATE)
print(gate.assess("photo.jpg").status, gate.assess(open("clip.mp4", "rb").read()).status)
print(refusal(lambda: gate.assess("clip.mp4")))
"""
    printed, warned = light(program + "command('serve', f'bundle={GREY_GATE}')")
    statuses, of_video = printed.splitlines()
    assert statuses == "unreadable unreadable"
    assert "fiqa-lab-gate[video]" in of_video and of_video.endswith("pip install av")
    assert re.findall(r"fiqa-lab-gate\[(\w+)]", warned) == ["heif", "video", "serve"]

    extras = LIGHT["optional-dependencies"]
    printed, warned = light(program, also=extras["video"] + extras["heif"])
    assert printed.split() == ["ok", "ok", "None"] and not warned


def write_video(path):
    with av.open(path, "w") as container:
        stream = container.add_stream("mpeg4", rate=10, width=64, height=64)
        container.mux(stream.encode(av.VideoFrame.from_ndarray(PIXELS, format="rgb24")))
        container.mux(stream.encode())


def test_the_serve_extra_has_all_that_the_service_imports(light):
    program = """
import pkgutil, importlib, fiqa_lab.service, fiqa_lab.commands.serve
for module in pkgutil.iter_modules(fiqa_lab.service.__path__, "fiqa_lab.service."):
    importlib.import_module(module.name)
fiqa_lab.service.app.create_app(fiqa_lab.Assessor.load(GREY_GATE))
"""
    light(program, also=LIGHT["optional-dependencies"]["serve"])


def test_all_else_asks_for_the_full_install_even_beside_a_users_hydra(light):
    program = """
import inspect
for name in cli.COMMANDS.keys() - {"serve"}:
    command(name)
for name in ("score", "train", "erc"):
    print(refusal(lambda: getattr(fiqa_lab, name)))
print(refusal(fiqa_lab.Assessor.load))
command("--version")
inspect.getmembers(fiqa_lab)  # as help() does
"""
    printed, warned = light(program, also=["hydra-core"])
    *functions, of_assessor, version = printed.splitlines()
    assert len(functions) == 3 and all("needs the full install" in line for line in functions)
    assert "loads only bundles" in of_assessor
    assert version == f"fiqa-lab-gate {FULL['version']}"
    assert {"score", "export", "list"} <= set(re.findall(r"(\w+) needs the full install", warned))
    assert "Traceback" not in warned and "both installed" not in warned


def test_both_distributions_in_one_environment_are_reported(light, tmp_path):
    record = tmp_path / "site/fiqa_lab-0.3.0.dist-info"
    record.mkdir(parents=True)
    (record / "METADATA").write_text("Name: fiqa-lab\nVersion: 0.3.0\n")
    (record / "RECORD").write_text("fiqa_lab/__init__.py,,\n")
    assert "pip uninstall fiqa-lab fiqa-lab-gate" in light("command('--help')")[1]
