"""The command ``serve``, which assesses the quality of face images over HTTP.

It serves an *assessor*: a face detector, a scorer that rates each face, and perhaps a quality
threshold. That usually comes from a *bundle*, the zip file that the command ``export`` writes.

The command must also work in the *light install* of fiqa_lab, which has neither PyTorch nor the
config library Hydra. So it parses its own ``key=value`` words. Slow imports wait until they are
needed.
"""

import shlex
import socket
import ssl
import warnings
from contextlib import suppress
from dataclasses import fields
from ipaddress import ip_address
from pathlib import Path
from typing import TYPE_CHECKING

from fiqa_lab.errors import UserError, unknown_name_error
from fiqa_lab.process.installation import is_light_install, require_extra

if TYPE_CHECKING:
    from fiqa_lab.core.assessor import BaseAssessor

MAX_PORT = 65535
MAX_LIMIT = 2**40  # the largest value of each numeric setting except the port

#: Each setting with its line for ``--help``. A number or an address at the start of a line is the
#: setting's default: ``queue`` is 16 unless the user sets it.
SETTINGS = {
    "bundle": "From 'export out=gate.zip'. Without one, the default scorer and no decision.",
    "advice": "A JSON file with your own sentence for each reason, as for another language",
    "host": "127.0.0.1, which only this machine reaches; 0.0.0.0 listens everywhere",
    "port": "8000; 0 takes a free one",
    "allowed_origins": "Sites whose pages may call it, as https://a.example,https://b.example",
    "page_words": "A JSON file that replaces the page's own words, as for another language",
    "workers": "Images assessed at once; by default, one for each core",
    "queue": "16 images may wait; more are refused",
    "max_bytes": "40000000 in an upload",
    "max_pixels": "52000000 in an image",
    "timeout": "60 seconds for an upload",
    "upload_memory": "200000000 bytes for all uploads together",
    "certificate": "A PEM file, for HTTPS, which a phone's live camera needs",
    "key": "Its private key, if that is in another file",
}
USAGE = "usage: python -m fiqa_lab serve [key=value ...]\n\n" + "\n".join(
    f"  {key:16} {text}" for key, text in SETTINGS.items()
)


def run(words: list[str]) -> None:
    """Runs the service until Ctrl-C. ``words`` are the ``key=value`` settings after ``serve``."""
    if {"-h", "--help"} & set(words):
        print(USAGE)
        return
    settings = _parse_settings(words)
    require_extra("serve", "serve")
    from fiqa_lab.core.advice import notes_on_missing, read_advice
    from fiqa_lab.core.media.sources import log_notes
    from fiqa_lab.service.app import create_app
    from fiqa_lab.service.connections import GuardedServer
    from fiqa_lab.service.limits import Limits
    from fiqa_lab.service.origins import checked_origins
    from fiqa_lab.service.page import read_words

    # Pillow's warnings can describe an uploaded image, and nothing about one may reach a log.
    warnings.filterwarnings("ignore", module="PIL")
    given_limits = [field.name for field in fields(Limits) if field.name in settings]
    limits = Limits(**{name: _parse_integer(name, settings[name]) for name in given_limits})
    sentences = read_advice(settings["advice"]) if "advice" in settings else None
    origins = checked_origins(settings.get("allowed_origins", ""))
    page_words = read_words(settings.get("page_words"))
    certificate, private_key = _https_files(settings)
    host = settings.get("host", "127.0.0.1")
    port = _parse_integer("port", settings.get("port", "8000"))
    # The port is taken before the model loads, so that a port in use is reported at once.
    with _listening_socket(host, port) as listener:
        assessor = _load_assessor(settings.get("bundle"), limits.workers)
        if sentences is not None:
            assessor.advice |= sentences
            log_notes(notes_on_missing(sentences, assessor.advice))
        app = create_app(assessor, limits, allowed_origins=origins, page_words=page_words)
        server = GuardedServer(app, listener, certificate, private_key)
        _print_startup_message(assessor, listener, uses_https=bool(certificate))
        with suppress(KeyboardInterrupt):
            server.run()


def _parse_settings(words: list[str]) -> dict[str, str]:
    """Returns ``key=value`` words as a dictionary, and raises ``UserError`` for any other word."""
    settings = {}
    for word in words:
        key, _, value = word.partition("=")
        if not value:
            raise UserError(f"Settings are written key=value, as in bundle=gate.zip, not '{key}'.")
        if key == "calibration" and value.lower().endswith(".zip"):
            key = "bundle"
        if key == "calibration":  # A file with a quality threshold must go into a bundle first.
            export = shlex.join(["export", f"calibration={value}", "out=gate.zip"])
            raise UserError(f"serve takes a bundle. Make one: python -m fiqa_lab {export}")
        if key not in SETTINGS:
            raise unknown_name_error("option of serve", key, SETTINGS)
        settings[key] = value
    return settings


def _parse_integer(key: str, text: str) -> int:
    """Returns a setting's text, such as ``25e6``, as a whole number in that setting's range."""
    least = 0 if key in ("port", "queue") else 1
    most = MAX_PORT if key == "port" else MAX_LIMIT
    with suppress(ValueError):
        number = float(text)
        if number.is_integer() and least <= number <= most:
            return int(number)
    raise UserError(f"{key} must be a whole number from {least} to {most:,}, not '{text}'.")


def _https_files(settings: dict[str, str]) -> tuple[Path | None, Path | None]:
    """Returns the paths of the certificate and its private key, having checked that they load.

    Each is ``None`` if it is not set.
    """
    certificate = Path(settings["certificate"]).expanduser() if "certificate" in settings else None
    private_key = Path(settings["key"]).expanduser() if "key" in settings else None
    if certificate or private_key:
        try:
            ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER).load_cert_chain(certificate or "", private_key)
        except OSError as error:
            raise UserError(
                f"certificate and key must name a PEM certificate and its private key ({error})."
            ) from error
    return certificate, private_key


def _listening_socket(host: str, port: int) -> socket.socket:
    """Returns a TCP socket that listens on the address, or raises ``UserError`` if it cannot."""
    try:
        addresses = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)
        family, socket_type, protocol, _, address = addresses[0]
        server = socket.create_server(address[:2], family=family)
        # Nagle's algorithm can delay a small answer by 40 ms. asyncio turns it off, but only if the
        # socket's ``proto`` says TCP, and ``create_server`` leaves that at 0. So make a new socket
        # object that does say TCP, around the same file descriptor.
        return socket.socket(family, socket_type, protocol, server.detach())
    except (OSError, UnicodeError) as error:
        raise UserError(
            f"Cannot listen on {host}, port {port}: {error}\nChoose another with port= or host=."
        ) from error


def _load_assessor(bundle_path: str | None, workers: int) -> "BaseAssessor":
    """Returns the assessor in a bundle or, without a bundle, the one with the default settings.

    ``workers`` images are assessed at once, and a bundle's networks share the cores among them.
    With 8 cores and 4 workers, each image gets 2 threads.
    """
    from fiqa_lab.assessor import Assessor
    from fiqa_lab.core.graph import available_cores
    from fiqa_lab.store.retired import load_bundle

    if bundle_path:
        return load_bundle(
            Path(bundle_path).expanduser(), threads=max(1, available_cores() // workers)
        )
    if is_light_install():  # Only the full install can build the default assessor.
        raise UserError("The light install serves a bundle: serve bundle=gate.zip")
    return Assessor.load()


def _print_startup_message(
    assessor: "BaseAssessor", listener: socket.socket, uses_https: bool
) -> None:
    """Prints what is served and where, after any warnings about the model or about open access."""
    from fiqa_lab.core.assessor import CAUTION
    from fiqa_lab.store.retired import retirement_notes

    for note in retirement_notes(assessor.scorer.fingerprint):
        print(note)
    # Beside its licence terms, an assessor may carry a warning against deploying it.
    if CAUTION in assessor.terms:
        print(assessor.terms[CAUTION])
    host, port, *_ = listener.getsockname()
    if not ip_address(host).is_loopback:
        unencrypted = "" if uses_https else ", and faces travel unencrypted"
        print(f"Other machines can reach it. It asks for no login{unencrypted}.")

    scheme = "https" if uses_https else "http"
    url_host = f"[{host}]" if ":" in host else host  # an IPv6 address needs brackets
    url = f"{scheme}://{url_host}:{port}"
    model = assessor.describe()
    threshold = model["threshold"]
    decision = "no threshold" if threshold is None else f"threshold {threshold:.4g}"
    print(
        f"Serving {model['scorer']} with {model['aligner']}, {decision}, on {url}\n"
        f"The API is described at {url}/docs. Ctrl-C stops it.",
        flush=True,
    )
