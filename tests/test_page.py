"""The page that takes a photograph, in Chromium with a simulated camera, against the real service.

Most tests serve a bundle that scores a picture by its mean grey level, and accepts 100 or more.
"""

import asyncio
import base64
import io
import json
import math
import os
import re
import shutil
import socket
import subprocess
import threading
import time
from contextlib import ExitStack, contextmanager
from itertools import cycle, pairwise
from pathlib import Path

import cv2
import numpy as np
import pytest
import requests
import uvicorn
from PIL import Image
from playwright.sync_api import expect, sync_playwright
from starlette.requests import Request
from starlette.responses import HTMLResponse, JSONResponse

from fiqa_lab import Assessor, cli
from fiqa_lab.core.advice import DEFAULT_ADVICE
from fiqa_lab.errors import UserError
from fiqa_lab.service.app import create_app
from fiqa_lab.service.limits import Limits
from fiqa_lab.service.page import WORDS, page_files, read_words
from tests.test_browser import QUIET

PROJECT = Path(__file__).parents[1]
GREY_GATE = PROJECT / "tests/formats/bundle/1.zip"
CAMERA_SIZE = (1280, 720)
PHONE = {"width": 320, "height": 568}
ORIENTATION_TAG = 0x0112
#: Records the cameras that the page opens, its events, and each message with its time.
RECORDER = """
window.streams = []; window.events = []; window.messages = [];
const getUserMedia = navigator.mediaDevices?.getUserMedia.bind(navigator.mediaDevices);
if (getUserMedia) navigator.mediaDevices.getUserMedia = async wish => {
    streams.push(await getUserMedia(wish)); return streams.at(-1) };
for (const type of ["fiqa:capture", "fiqa:retake"])
    addEventListener(type, event => events.push({type, ...event.detail}));
addEventListener("message", event => events.push({...event.data, isMessage: true}));
addEventListener("DOMContentLoaded", () => {
    const region = document.querySelector("[role=status]");
    if (region) new MutationObserver(
        () => messages.push([region.textContent.trim(), performance.now()])
    ).observe(region, {subtree: true, childList: true}) });
window.asBase64 = file => new Promise(done => { const reader = new FileReader();
    reader.onload = () => done(reader.result.split(",")[1]); reader.readAsDataURL(file) });
"""


def manual_block(language):
    """Returns the block of docs/capture.md that is in this language."""
    manual = (PROJECT / "docs/capture.md").read_text()
    return re.search(rf"```{language}.*\n((?s:.*?))```", manual)[1]


def encoded(pixels, kind="JPEG", **options):
    file = io.BytesIO()
    Image.fromarray(pixels).save(file, kind, **options)
    return file.getvalue()


def decoded(data):
    """Returns a picture's grey levels as they are stored, whatever its EXIF says."""
    return np.array(Image.open(io.BytesIO(data)).convert("L"))


def marked(level, size=(64, 48)):
    """Returns a grey picture whose top left corner is black."""
    width, height = size
    pixels = np.full((height, width, 3), level, "u1")
    pixels[: height // 4, : width // 4] = 0
    return pixels


def is_upright(grey):
    """Returns whether a marked picture is neither turned nor mirrored."""
    corners = [grey[2, 2], grey[2, -3], grey[-3, 2], grey[-3, -3]]
    return grey.shape[1] > grey.shape[0] and [x < 60 for x in corners] == [1, 0, 0, 0]


GOOD = encoded(marked(200))
DARK = encoded(marked(40))


def on_its_side(pixels):
    """Returns a JPEG as phones save it: on its side, with the tag that turns it upright."""
    tags = Image.Exif()
    tags[ORIENTATION_TAG] = 6
    return encoded(np.rot90(pixels), exif=tags, quality=95)


def answer(**fields):
    """Returns a made-up answer of the service, which is a rejection unless ``fields`` differ."""
    usual = {"status": "ok", "accept": False, "score": 1, "threshold": 2, "advice": ["Smile."]}
    return JSONResponse(usual | {"reasons": ["pose"], "box": [9, 9, 40, 40]} | fields)


class Service:
    """The service on loopback. It records the uploads, and a test may answer them in its place.

    Attributes:
        reply: Takes an upload, and returns a response, or None to let the service answer.
        is_answering: While this is cleared, the answers to uploads are held back.
        dropped_header: A header that is removed from the responses, as a proxy might do.
    """

    def __init__(self, assessor=None, **options):
        self.app = create_app(assessor or Assessor.load(GREY_GATE), **options)
        self.uploads = []
        self.reply = lambda upload: None
        self.is_answering = threading.Event()
        self.is_answering.set()
        self.dropped_header = None
        self.port = 0
        self.start()

    def start(self):
        listener = socket.create_server(("127.0.0.1", self.port))
        self.port = listener.getsockname()[1]
        self.url = f"http://127.0.0.1:{self.port}"
        self.server = uvicorn.Server(uvicorn.Config(self, log_config=None, lifespan="off"))
        self.thread = threading.Thread(target=self.server.run, args=([listener],), daemon=True)
        self.thread.start()

    def stop(self):
        self.is_answering.set()
        self.server.should_exit = True
        self.thread.join(20)

    async def __call__(self, scope, receive, send):
        async def send_without_header(message):
            headers = [x for x in message.get("headers", []) if x[0] != self.dropped_header]
            await send(message | {"headers": headers})

        if scope["method"] != "POST":
            return await self.app(scope, receive, send_without_header)
        upload = await Request(scope, receive).body()
        response = self.reply(upload) or self.app
        self.uploads.append(upload)
        await asyncio.to_thread(self.is_answering.wait)
        unread = [{"type": "http.request", "body": upload}]

        async def receive_again():
            return unread.pop() if unread else await receive()

        return await response(scope, receive_again, send)


@pytest.fixture
def serve():
    with ExitStack() as stack:

        def start(*arguments, **options):
            service = Service(*arguments, **options)
            stack.callback(service.stop)
            return service

        yield start


@pytest.fixture(scope="module")
def browser(tmp_path_factory):
    """Chromium, whose camera shows marked pictures of a new brightness five times a second."""
    if not (chromium := shutil.which("chromium")):
        pytest.skip("needs chromium")
    video = tmp_path_factory.mktemp("camera") / "camera.y4m"
    with video.open("wb") as file:
        file.write(b"YUV4MPEG2 W%d H%d F5:1 Ip A1:1 C420jpeg\n" % CAMERA_SIZE)
        for level in (130, 210, 150, 60, 190, 170, 230, 140, 70, 160, 220, 180, 120):
            frame = cv2.cvtColor(marked(level, CAMERA_SIZE), cv2.COLOR_RGB2YUV_I420)
            file.write(b"FRAME\n" + frame.tobytes())
    camera = [
        "--use-fake-device-for-media-stream",
        "--use-fake-ui-for-media-stream",
        f"--use-file-for-fake-video-capture={video}",
    ]
    expect.set_options(timeout=30_000)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=QUIET + camera)


@pytest.fixture
def page(browser, serve):
    """A tab of a small phone. It must raise no error, and ask nothing of another machine."""
    context = browser.new_context(viewport=PHONE)
    context.add_init_script(RECORDER)
    page = context.new_page()
    problems = []
    page.on("pageerror", lambda error: problems.append(error))
    page.on("request", lambda x: "//127.0.0.1:" in x.url or problems.append(x.url))
    yield page
    context.close()
    assert not problems


def choose(page, data, name="me.jpg"):
    Path(name).write_bytes(data)
    page.locator("#file").set_input_files(name)


def press(page, key):
    page.get_by_role("button", name=WORDS[key]).click()


def expect_message(page, text):
    expect(page.get_by_role("status")).to_contain_text(text)


def expect_no_verdict(page):
    expect(page.locator("#decision")).to_be_empty()
    expect(page.locator("#figures")).to_have_text("")
    expect(page.locator("#box")).to_have_attribute("width", "0")


def wait_for(page, condition):
    deadline = time.monotonic() + 30
    while not condition():
        assert time.monotonic() < deadline
        page.wait_for_timeout(50)


def events(page):
    return page.evaluate("events.map(event => event.type)")


def photograph_in_event(page):
    return base64.b64decode(page.evaluate("asBase64(events.at(-1).photograph)"))


def cameras_in_use(page):
    return page.evaluate("streams.filter(stream => stream.active).length")


def fits_the_phone(page, *selectors):
    boxes = [page.locator(selector).bounding_box() for selector in selectors]
    is_narrow = page.evaluate("document.documentElement.scrollWidth") <= PHONE["width"]
    return is_narrow and all(box["y"] + box["height"] <= PHONE["height"] for box in boxes)


def test_the_best_accepted_frame_is_held_by_keyboard_alone(page, serve):
    service = serve()
    page.goto(service.url)
    page.keyboard.press("Tab")
    page.keyboard.press("Enter")
    expect_message(page, WORDS["hold_still"])
    expect_message(page, "Accepted")
    assert cameras_in_use(page) == 0
    assert fits_the_phone(page, "#photo", "#advice", "#camera", "#download", "#choose")

    page.keyboard.press("Tab")
    with page.expect_download() as download:
        page.keyboard.press("Enter")
    held = Path(download.value.path()).read_bytes()
    assert download.value.suggested_filename == "photograph.jpg"
    assert held in service.uploads and held == photograph_in_event(page)
    # The last upload may have been cancelled before its answer.
    assert all(decoded(held).mean() >= decoded(x).mean() for x in service.uploads[:-1])
    assert decoded(held).shape[::-1] == CAMERA_SIZE and is_upright(decoded(held))
    score = Assessor.load(GREY_GATE).assess(held).score
    assert page.evaluate("events[0].assessment.score") == pytest.approx(score)
    assert float(page.locator("#score").text_content().split()[1]) == pytest.approx(score, abs=0.01)
    expect(page.locator("#threshold")).to_have_text("(needs 100.00)")

    service.reply = lambda upload: answer()
    page.keyboard.press("Shift+Tab")
    expect(page.get_by_role("button", name="Retake")).to_be_focused()
    page.keyboard.press("Enter")
    expect_message(page, "Smile.")
    assert events(page) == ["fiqa:capture", "fiqa:retake"] and cameras_in_use(page) == 1
    expect(page.locator("#download")).to_be_hidden()
    press(page, "stop_camera")
    assert cameras_in_use(page) == 0


def test_the_held_frame_is_chosen_among_the_accepted_and_survives_a_stall(page, serve):
    service = serve()

    def reply(upload):
        number = len(service.uploads)
        if number == 2:
            service.is_answering.clear()
        # A rule rejects the second frame, which scores higher.
        return answer(accept=number == 0, score=3 + number, advice=[])

    service.reply = reply
    page.goto(service.url)
    press(page, "start_camera")
    expect_message(page, "Accepted")
    expect(page.locator("#photo")).to_be_visible()
    expect(page.locator("#score")).to_have_text("Score 3.00")
    assert photograph_in_event(page) == service.uploads[0]


def test_guidance_is_one_steady_sentence(page, serve):
    service = serve()
    unsteady = cycle([["Move closer.", "Find light."], ["Find light.", "Move closer."]])
    service.reply = lambda upload: answer(advice=next(unsteady))
    page.goto(service.url)
    press(page, "start_camera")
    wait_for(page, lambda: len(service.uploads) >= 5)
    service.reply = lambda upload: answer(advice=["<b>Uncover</b> your face.", "Find light."])
    expect_message(page, "<b>Uncover</b> your face.")
    assert fits_the_phone(page, "#video", "#advice", "#camera")
    messages = page.evaluate("messages")[1:]  # after "Look at the camera."
    assert messages[0][0] == "Move closer." and messages[-1][0] == "<b>Uncover</b> your face."
    assert len(messages) <= 3  # on a very slow machine, the second sentence can get a turn
    assert all(later[1] - earlier[1] > 1900 for earlier, later in pairwise(messages))


def test_files_with_the_threshold_of_each_answer(page, serve):
    service = serve()
    page.goto(service.url)
    choose(page, GOOD)
    expect_message(page, "Accepted")
    assert photograph_in_event(page) == GOOD == service.uploads[0]

    page.evaluate(
        """text => { const transfer = new DataTransfer();
        transfer.items.add(new File([Uint8Array.from(atob(text), c => c.charCodeAt(0))], 'a.jpg'));
        document.dispatchEvent(new DragEvent('drop', {dataTransfer: transfer})) }""",
        base64.b64encode(DARK).decode(),
    )
    expect_message(page, "Rejected")
    expect_message(page, Assessor.load(GREY_GATE).assess(DARK).advice[0])
    assert events(page) == ["fiqa:capture", "fiqa:retake"]

    service.reply = lambda upload: answer(score=0.4996, threshold=0.5)
    choose(page, GOOD)
    expect(page.locator("#figures")).to_have_text("Score 0.4996 (needs 0.5000)")

    service.reply = lambda upload: None
    choose(page, b"no picture")
    expect_message(page, WORDS["not_checked"])
    tiff = encoded(marked(200), "TIFF")  # which Chromium cannot decode
    choose(page, tiff, "<i>.tif")
    expect_message(page, "Accepted")
    expect(page.locator("#hint")).to_have_text("This browser cannot show <i>.tif.")
    assert photograph_in_event(page) == tiff
    press(page, "retake")
    expect_no_verdict(page)


def test_without_a_threshold_nothing_is_accepted(page, serve):
    gate = Assessor.load(GREY_GATE)
    service = serve(Assessor(gate.aligner, gate.scorer))
    page.goto(service.url)
    choose(page, GOOD)
    expect_message(page, WORDS["scored"])
    expect(page.locator("#threshold")).to_be_empty()
    service.reply = lambda upload: answer(accept=None, threshold=None, advice=[])
    press(page, "start_camera")
    expect(page.locator("#score")).to_have_text("Score 1.00")
    expect_message(page, WORDS["no_threshold"])
    assert "accept" not in str(page.evaluate("messages")).lower() and not events(page)


def test_a_late_answer_is_never_shown(page, serve):
    service = serve()
    page.goto(service.url)
    service.is_answering.clear()
    service.reply = lambda upload: answer(accept=upload != DARK)
    choose(page, GOOD)
    wait_for(page, lambda: len(service.uploads) == 1)
    press(page, "start_camera")
    wait_for(page, lambda: len(service.uploads) == 2)
    choose(page, DARK)
    wait_for(page, lambda: len(service.uploads) == 3)
    service.is_answering.set()
    expect_message(page, "Rejected")
    shown = str(page.evaluate("messages"))
    assert "Accepted" not in shown and WORDS["hold_still"] not in shown
    assert not events(page) and cameras_in_use(page) == 0


def skip_until(page, text, step=700):
    """Moves the page's clock on until it shows a message, to save waiting for its pauses."""

    def is_shown():
        page.clock.run_for(step)
        return text in page.get_by_role("status").text_content()

    wait_for(page, is_shown)


def test_each_trouble_clears_the_verdict_is_explained_and_passes(page, serve):
    service = serve()
    service.reply = lambda upload: answer()
    page.clock.install()
    page.goto(service.url)
    press(page, "start_camera")
    failure = {"status": "failed", "accept": False, "advice": [], "detail": "It broke."}
    troubles = [
        (JSONResponse(failure, 500), WORDS["failed"]),
        (JSONResponse(failure | {"status": "busy"}, 503, {"Retry-After": "1"}), WORDS["busy"]),
        (HTMLResponse("<h1>Too Large</h1>", 413), WORDS["too_large"]),
        (HTMLResponse("<h1>Bad Gateway</h1>", 502), WORDS["unreachable"]),
        (HTMLResponse("<h1>Gateway Time-out</h1>", 504), WORDS["no_answer"]),
        (HTMLResponse("<h1>Forbidden</h1>", 403), WORDS["refused"].format(code=403)),
        (HTMLResponse("<h1>Log in</h1>"), WORDS["unexpected"].format(code=200)),
    ]
    for response, sentence in troubles:
        skip_until(page, "Smile.")
        service.reply = lambda upload, response=response: response
        skip_until(page, sentence)
        expect_no_verdict(page)
        service.reply = lambda upload: answer()

    skip_until(page, "Smile.")
    service.stop()
    skip_until(page, WORDS["unreachable"])
    expect_no_verdict(page)
    service.start()

    skip_until(page, "Smile.")
    service.is_answering.clear()
    skip_until(page, WORDS["slow"])
    expect_no_verdict(page)
    stalled = len(service.uploads)
    wait_for(page, lambda: page.clock.run_for(2000) or len(service.uploads) > stalled)
    service.reply = lambda upload: None
    service.is_answering.set()
    skip_until(page, "Accepted")


def test_a_file_waits_for_a_busy_server_and_gives_up_on_a_broken_one(page, serve):
    service = serve()
    service.reply = lambda upload: HTMLResponse("Busy", 503, {"Retry-After": "50"})
    page.clock.install()
    page.goto(service.url)
    choose(page, GOOD)
    expect_message(page, WORDS["busy"])
    service.reply = lambda upload: None
    page.clock.run_for(20_000)
    page.wait_for_timeout(200)
    assert len(service.uploads) == 1
    page.clock.run_for(30_000)
    expect_message(page, "Accepted")

    service.reply = lambda upload: HTMLResponse("Broken", 500)
    choose(page, DARK)
    skip_until(page, WORDS["failed"] + WORDS["try_later"], step=2000)
    expect(page.locator("#decision")).to_have_text(WORDS["not_checked"])
    assert service.uploads.count(DARK) == 8


def test_huge_files_are_shrunk_or_refused_before_they_are_sent(page, serve):
    service = serve(limits=Limits(max_bytes=300_000, max_pixels=100_000))
    page.goto(service.url)
    choose(page, bytes(300_001), "large.heic")
    expect_message(page, WORDS["too_large"])
    press(page, "start_camera")  # which clears that message
    press(page, "stop_camera")
    with open("huge.jpg", "wb") as file:
        file.write(GOOD)
        file.truncate(101_000_000)
    page.locator("#file").set_input_files("huge.jpg")
    expect_message(page, WORDS["too_large"])
    assert all(len(upload) < 300_000 for upload in service.uploads)

    transparent = np.zeros((600, 800, 4), "u1")  # the service lays it over white, and so must we
    choose(page, encoded(transparent, "PNG"))
    expect_message(page, "Accepted")
    assert 95_000 < decoded(photograph_in_event(page)).size <= 100_000


def test_shrinking_does_not_break_a_rule_on_a_real_face(page, serve, portraits):
    pixels = np.random.default_rng(0).integers(100, 160, (1500, 2000, 1), "u1").repeat(3, 2)
    pixels[450:1050, 1100:1700] = cv2.resize(portraits[0], (600, 600))
    original = on_its_side(pixels)
    eye, other_eye, *_ = Assessor.load().assess(original).landmarks
    rule = f"rules.min_eye_distance={0.95 * math.dist(eye, other_eye)}"
    gate = ["target.threshold=-100", "rules=enrolment", rule, "out=gate.json"]
    Path("original.jpg").write_bytes(original)
    cli.main(["calibrate", "input=original.jpg", *gate])
    service = serve(Assessor.load("gate.json"))
    busy = HTMLResponse("Busy", 503)
    service.reply = lambda upload: busy if len(service.uploads) == 1 else None
    page.goto(service.url)
    choose(page, original)
    expect_message(page, "Accepted")
    assert len(service.uploads[0]) <= 1e6 and service.uploads[1:] == [original, original]
    assert photograph_in_event(page) == original
    box, stage = (page.locator(name).bounding_box() for name in ("#box", "#stage"))
    centre = (box["x"] + box["width"] / 2 - stage["x"]) / stage["width"]
    assert centre == pytest.approx(1400 / 2000, abs=0.03)

    refusal = HTMLResponse("Too Large", 413)
    service.reply = lambda upload: refusal if len(upload) > 1e6 else None
    choose(page, original)
    expect_message(page, DEFAULT_ADVICE["too_far"] + WORDS["shrunk"])
    expect(page.locator("#figures")).to_have_text("")  # its score would look like a pass


def test_without_a_camera(page, serve):
    service = serve()
    page.goto(service.url)
    for error, key in [("NotAllowedError", "camera_denied"), ("NotFoundError", "camera_failed")]:
        page.evaluate(
            """name => { navigator.mediaDevices.getUserMedia =
            () => Promise.reject(new DOMException("", name)) }""",
            error,
        )
        press(page, "start_camera")
        expect_message(page, WORDS[key])
    # Over plain HTTP from another machine, a browser offers its camera app alone.
    page.add_init_script("delete Navigator.prototype.mediaDevices")
    page.reload()
    with page.expect_file_chooser() as chooser:
        press(page, "take_photograph")
    assert chooser.value.element.get_attribute("capture") == "user"


def embed(page, server, service):
    """Opens the manual's example on another origin than the service's, and returns its frame."""
    folder, site = server
    example = manual_block("html").replace("http://127.0.0.1:8000", service.url)
    (folder / "enrol.html").write_text(example)
    page.goto(f"{site}/enrol.html")
    return page.frame_locator("iframe")


def test_the_manuals_example_gets_the_photograph_and_the_retake(page, serve, server):
    service = serve(allowed_origins=["https://example.org", server[1]])
    frame = embed(page, server, service)
    press(frame, "start_camera")
    enrol = page.get_by_role("button", name="Enrol")
    expect(enrol).to_be_enabled()
    expect(frame.get_by_text(WORDS["privacy"])).to_be_hidden()
    in_form = base64.b64decode(page.evaluate("asBase64(document.forms[0].photograph.files[0])"))
    assert in_form in service.uploads and page.evaluate("events[0].assessment.accept")
    service.reply = lambda upload: answer()
    press(frame, "retake")
    expect(enrol).to_be_disabled()
    assert events(page) == ["fiqa:capture", "fiqa:retake"]
    assert page.evaluate("document.forms[0].photograph.files.length") == 0


def test_another_origin_gets_nothing_even_if_it_can_frame_the_page(page, serve, server):
    service = serve(allowed_origins=["https://example.org"])
    policy = requests.get(service.url).headers["Content-Security-Policy"]
    assert "frame-ancestors 'self' https://example.org" in policy
    service.dropped_header = b"content-security-policy"
    # Not every browser names the parent's origin.
    page.add_init_script("Object.setPrototypeOf(location.ancestorOrigins, null)")
    frame = embed(page, server, service)
    choose(frame, GOOD)
    expect_message(frame, "Accepted")
    page.frames[1].evaluate("parent.postMessage({type: 'last'}, '*')")
    wait_for(page, lambda: events(page))
    assert events(page) == ["last"]
    assert '"allowed_origins": []' in page_files(None, ["*"], 1, 1)["/"][0]


def test_a_page_of_the_same_origin_needs_no_setting(page, serve):
    service = serve()
    page.goto(f"{service.url}/docs")
    assert page.evaluate("document.documentElement.scrollWidth") <= PHONE["width"]
    page.evaluate("document.body.innerHTML = '<iframe src=./></iframe>'")
    frame = page.frame_locator("iframe")
    expect(frame.locator("#hint")).to_have_text(WORDS["hint"])
    choose(frame, GOOD)
    wait_for(page, lambda: len(events(page)) == 2)
    assert page.evaluate("events.map(event => event.isMessage)") == [None, True]
    assert photograph_in_event(page) == GOOD


def test_another_language_stays_text(page, serve):
    hostile = "</script><!-- <img src=x> $& $settings"
    words = json.loads(manual_block("json")) | {"held": hostile}
    Path("words.json").write_text(json.dumps(words, ensure_ascii=False), "utf-8-sig")
    page.goto(serve(page_words="words.json").url)
    choose(page, GOOD)
    expect(page.locator("#decision")).to_have_text("✓ Angenommen")
    expect(page.locator("#advice")).to_have_text(hostile)
    expect(page.locator("#score")).to_contain_text("Wert 18")
    expect(page.locator("#download")).to_have_text("Download")
    assert page.title() == words["title"] and page.locator("html").get_attribute("lang") == "de"


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (None, "Cannot read"),
        (b'{"retake": "x",}', "not JSON"),
        ('{"retake": "é"}'.encode("latin-1"), "UTF-8"),
        (b"[]", "by key"),
        (b'{"retak": "x"}', "Did you mean 'retake'"),
        (b'{"retake": " "}', "must be a text"),
        (b'{"retake": 1}', "must be a text"),
        (b'{"score": "Wert {wert}"}', "cannot fill in {wert}"),
    ],
)
def test_mistakes_in_the_words(content, message):
    if content:
        Path("words.json").write_bytes(content)
    with pytest.raises(UserError, match=re.escape(message)):
        read_words("words.json")


def test_every_word_is_used():
    source = "".join(x.read_text() for x in PROJECT.glob("fiqa_lab/service/page*.[jh]*"))
    assert not [key for key in WORDS if f'"{key}"' not in source]
    assert set(re.findall(r'(?:word\(|word=|Picture\()"(\w+)"', source)) <= set(WORDS)


@contextmanager
def nginx(locations):
    """Runs nginx on loopback with its default limits, and yields its address."""
    program = shutil.which("nginx", path=f"{os.environ['PATH']}:/usr/sbin")
    if not program:
        pytest.skip("needs nginx")
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    kinds = ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")
    folders = "".join(f"{kind}_temp_path {kind};" for kind in kinds)
    Path("nginx.conf").write_text(
        "daemon off; master_process off; pid nginx.pid; events {}"
        f"http {{ access_log off; {folders} server {{ listen 127.0.0.1:{port}; {locations} }} }}"
    )
    command = [program, "-p", Path.cwd(), "-c", "nginx.conf", "-e", "nginx.log"]
    with subprocess.Popen(command) as process:
        try:
            while not Path("nginx.pid").exists():  # it is written once the port is open
                assert process.poll() is None, Path("nginx.log").read_text()
                time.sleep(0.01)
            yield f"http://127.0.0.1:{port}"
        finally:
            process.terminate()


def test_behind_nginx_under_a_prefix(page, serve):
    grain = np.random.default_rng(0).integers(0, 60, (1500, 2000, 1), "u1")
    phone_photograph = on_its_side(marked(180, (2000, 1500)) + grain)
    service = serve()
    manuals = manual_block("nginx").replace("http://127.0.0.1:8000", service.url)
    bare = f"location /gate/ {{ proxy_pass {service.url}/; }}"
    strict = bare.replace("/gate/ {", "/strict/ { client_max_body_size 600k;")
    with nginx(bare + strict + manuals.replace("/gate/", "/manual/")) as site:
        assert requests.post(f"{site}/gate/assess", phone_photograph).status_code == 413
        page.goto(f"{site}/gate")
        choose(page, phone_photograph)
        expect_message(page, "Accepted")
        (held,) = service.uploads
        assert held == photograph_in_event(page) and is_upright(decoded(held))
        assert 700_000 < len(held) <= 1_000_000 and not Image.open(io.BytesIO(held)).getexif()

        choose(page, bytes(2_000_000), "cannot be shrunk.heic")
        expect_message(page, WORDS["too_large"])

        service.stop()
        choose(page, GOOD)
        expect_message(page, WORDS["unreachable"])
        expect_no_verdict(page)
        service.start()
        expect_message(page, "Accepted")

        page.goto(f"{site}/strict/")
        choose(page, phone_photograph)
        expect_message(page, "Accepted")
        assert WORDS["shrinking"] in str(page.evaluate("messages"))
        assert photograph_in_event(page) == service.uploads[-1]

        assert requests.post(f"{site}/manual/assess", phone_photograph).json()["accept"]
