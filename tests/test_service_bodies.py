"""The service finds the image in a request, however a common client has wrapped it."""

import base64
import json
import tempfile
from urllib.parse import urlencode

import httpx2
import numpy as np
import pytest
import requests
import urllib3
from PIL import ExifTags, Image

from fiqa_lab import Assessor
from fiqa_lab.core.media import images
from fiqa_lab.service.bodies import image_in
from fiqa_lab.service.refusals import Refused
from tests.test_service import GREY_GATE, encoded, in_a_thread

NOISE = np.random.default_rng(0).integers(256, size=(200, 200, 3), dtype="u1")
PHOTO = encoded(NOISE, "PNG")  # which holds every byte
TEXT = base64.b64encode(PHOTO).decode()
DATA_URL = f"data:image/png;base64,{TEXT}"


def by_requests(**arguments):
    request = requests.Request("POST", "http://unused", **arguments).prepare()
    body = request.body if isinstance(request.body, bytes) else request.body.encode()
    return body, request.headers.get("Content-Type", "")


def by_httpx(**arguments):
    request = httpx2.Request("POST", "http://unused", **arguments)
    return request.read(), request.headers["Content-Type"]


def form(headers, content=PHOTO, before=b"", content_type='multipart/form-data; boundary="a b"'):
    return before + b"--a b\r\n" + headers + b"\r\n\r\n" + content + b"\r\n--a b--", content_type


FILE_FORM = by_requests(files={"photo": ("a.png", PHOTO)}, data={"filename": "a.png"})
BODIES = {
    "bytes, by curl": (PHOTO, "application/x-www-form-urlencoded"),
    "base64": by_requests(data=TEXT),
    "base64 in lines": (base64.encodebytes(PHOTO), "text/plain"),
    "base64 for URLs": (base64.urlsafe_b64encode(PHOTO).rstrip(b"="), "text/plain"),
    "data URL": by_requests(data=DATA_URL),
    "data URL from Notepad": (f"{DATA_URL}\r\n".encode("utf-8-sig"), ""),
    "JSON": by_requests(json={"name": "Zoë", "image": DATA_URL}),
    "nested JSON": by_requests(json={"faces": [{"id": 3, "img": TEXT}]}),
    "JSON from PHP": (json.dumps({"file": TEXT}).replace("/", "\\/").encode(), ""),
    "JSON string": by_requests(json=TEXT),
    "URL-encoded": by_requests(data={"name": "a=b", "image": DATA_URL}),
    "URL-encoded bytes": (urlencode({"image": PHOTO}).encode(), ""),
    "URL-encoded, unescaped": (f"image={TEXT}".encode(), ""),
    "form with a field called filename": FILE_FORM,
    "form without its boundary": (FILE_FORM[0], "multipart/form-data"),
    "form without a file name": by_requests(files={"image": (None, PHOTO)}),
    "form with a second file": by_requests(files={"meta": b'{"id": 1}', "image": PHOTO}),
    "form with an empty input": by_httpx(files={"a": ("", b""), "b": ("é.png", PHOTO)}),
    "form with a data URL": urllib3.encode_multipart_formdata({"image": DATA_URL}),
    "form from .NET": form(b"Content-Disposition: form-data; name=a; filename*=utf-8''a.png"),
    "form with a preamble": form(b'content-disposition: form-data; name="a"', before=b"\r\n"),
    "form in base64": form(b"Content-Transfer-Encoding: base64", base64.encodebytes(PHOTO)),
}


@pytest.mark.parametrize("name", BODIES)
def test_the_image_is_found(name):
    assert image_in(*BODIES[name]) == PHOTO


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ((b"", ""), "no body"),
        (by_requests(json={"image": "photo.jpg"}), "not its name or address"),
        (by_requests(json={"a": TEXT, "b": TEXT}), "one image, not 2"),
        (by_requests(json=list(PHOTO)), "not as a list of numbers"),
        ((b'{"image": "' + TEXT.encode(), ""), "JSON is malformed"),
        ((b"[" * 5000, ""), "JSON is malformed"),
        ((FILE_FORM[0][:-100], FILE_FORM[1]), "cut short"),
        (form(b"no header"), "form is malformed"),
    ],
)
def test_a_mistake_is_explained(body, message, caplog):
    with pytest.raises(Refused) as refusal:
        image_in(*body)
    assert refusal.value.code == 400 and message in refusal.value.detail and not caplog.text


def test_python_takes_base64_too():
    assessor = Assessor.load(GREY_GATE)
    expected = assessor.assess(PHOTO)
    assert expected.status == "ok"
    for text in (TEXT, DATA_URL):
        assert [assessor.assess(text)] == list(assessor.stream(text)) == [expected]
    assert assessor.assess("data:absent.png").image == "data:absent.png"


def test_a_phone_photograph_of_48_megapixels_never_touches_the_disk(monkeypatch):
    monkeypatch.delattr(tempfile, "_mkstemp_inner")
    monkeypatch.delattr(tempfile, "TemporaryFile")
    photo = encoded(np.full((6048, 8064), 200, "u1")) + bytes(20_000_000)  # a real file's size
    with in_a_thread(Assessor.load(GREY_GATE)) as url:
        for body in ({"files": {"a": photo}}, {"data": base64.b64encode(photo)}):
            answer = requests.post(f"{url}/assess", **body).json()
            assert (answer["score"], answer["box"]) == (200, [0, 0, 8064, 6048])


@pytest.mark.parametrize("mode", ["RGB", "RGBA", "LA", "P", "CMYK"])
def test_decoding_in_strips_changes_no_pixel(mode, monkeypatch, tmp_path):
    image = Image.fromarray(np.dstack([NOISE, NOISE[::-1, :, 0]])[:150]).convert(mode)
    (tags := Image.Exif())[ExifTags.Base.Orientation] = 7
    image.save(file := tmp_path / ("a.jpg" if mode == "CMYK" else "a.png"), exif=tags)
    whole = images.decode_image(file.read_bytes())
    monkeypatch.setattr(images, "STRIP_PIXELS", 200 * 7)
    assert np.array_equal(images.decode_image(file.read_bytes()), whole)
