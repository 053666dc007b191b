"""``serve``: an assessor over HTTP. It reads its own words, as the light install has no Hydra."""

import shlex
import socket
import ssl
import warnings
from contextlib import suppress
from dataclasses import fields
from importlib.util import find_spec
from ipaddress import ip_address
from pathlib import Path
from typing import TYPE_CHECKING

from fiqa_lab.errors import UserError, unknown

if TYPE_CHECKING:
    from fiqa_lab.core.assessor import BaseAssessor

SETTINGS = {
    "bundle": "From 'export out=gate.zip'. Without one, the default scorer and no decision.",
    "host": "127.0.0.1, which only this machine reaches; 0.0.0.0 listens everywhere",
    "port": "8000; 0 takes a free one",
    "workers": "Images assessed at once; by default, one for each core",
    "queue": "16 images may wait; more are refused",
    "max_bytes": "25000000 in an upload",
    "max_pixels": "25000000 in an image",
    "timeout": "60 seconds for an upload",
    "certificate": "A PEM file, for HTTPS, which a phone's live camera needs",
    "key": "Its private key, if that is in another file",
}
USAGE = "usage: python -m fiqa_lab serve [key=value ...]\n\n" + "\n".join(
    f"  {key:12} {text}" for key, text in SETTINGS.items()
)


def run(words: list[str]) -> None:
    if {"-h", "--help"} & set(words):
        print(USAGE)
        return
    settings = _settings(words)
    if not (find_spec("fastapi") and find_spec("uvicorn")):
        raise UserError("serve needs two more packages: pip install fastapi uvicorn")
    import uvicorn

    from fiqa_lab.service.app import create_app
    from fiqa_lab.service.limits import Limits

    warnings.filterwarnings("ignore", module="PIL")  # they tell of what is in users' images
    stated = (field.name for field in fields(Limits) if field.name in settings)
    limits = Limits(**{key: _whole(key, settings[key]) for key in stated})
    certificate, key = _certificate(settings)
    host, port = settings.get("host", "127.0.0.1"), _whole("port", settings.get("port", "8000"))
    with _bound(host, port) as listener:
        assessor = _assessor(settings.get("bundle"), limits.workers)
        config = uvicorn.Config(
            create_app(assessor, limits),
            log_level="warning",
            access_log=False,
            server_header=False,
            ssl_certfile=certificate,
            ssl_keyfile=key,
            timeout_graceful_shutdown=10,
        )
        _announce(assessor, listener, secure=bool(certificate))
        with suppress(KeyboardInterrupt):
            uvicorn.Server(config).run([listener])


def _settings(words: list[str]) -> dict[str, str]:
    settings = {}
    for key, equals, value in (word.partition("=") for word in words):
        if not equals or not value:
            raise UserError(f"Settings are written key=value, as in bundle=gate.zip, not '{key}'.")
        if key == "calibration":
            export = shlex.join(["export", f"calibration={value}", "out=gate.zip"])
            raise UserError(f"serve takes a bundle. Make one: python -m fiqa_lab {export}")
        if key not in SETTINGS:
            raise unknown("option of serve", key, SETTINGS)
        settings[key] = value
    return settings


def _whole(key: str, text: str) -> int:
    least, most = (0 if key in ("port", "queue") else 1), (65535 if key == "port" else 2**40)
    with suppress(ValueError):
        if (number := float(text)).is_integer() and least <= number <= most:
            return int(number)
    raise UserError(f"{key} must be a whole number from {least} to {most:,}, not '{text}'.")


def _certificate(settings: dict[str, str]) -> tuple[Path | None, Path | None]:
    certificate, key = (
        Path(settings[name]).expanduser() if name in settings else None
        for name in ("certificate", "key")
    )
    if certificate or key:
        try:
            ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER).load_cert_chain(certificate or "", key)
        except OSError as error:
            raise UserError(
                f"certificate and key must name a PEM certificate and its private key ({error})."
            ) from error
    return certificate, key


def _bound(host: str, port: int) -> socket.socket:
    """Before the model loads, so that a port in use shows at once."""
    try:
        # With its protocol stated, asyncio sends small answers without waiting 40 ms for more.
        family, kind, protocol, _, address = socket.getaddrinfo(
            host, port, type=socket.SOCK_STREAM
        )[0]
        server = socket.create_server(address[:2], family=family)
        return socket.socket(family, kind, protocol, server.detach())
    except (OSError, UnicodeError) as error:
        raise UserError(
            f"Cannot listen on {host}, port {port}: {error}\nChoose another with port= or host=."
        ) from error


def _assessor(named: str | None, workers: int) -> "BaseAssessor":
    from fiqa_lab.assessor import Assessor
    from fiqa_lab.core.graph import cores
    from fiqa_lab.formats import bundle

    if named:
        return bundle.load(Path(named).expanduser(), threads=max(1, cores() // workers))
    if not find_spec("hydra"):
        raise UserError("The light install serves a bundle: serve bundle=gate.zip")
    return Assessor.load()


def _announce(assessor: "BaseAssessor", listener: socket.socket, secure: bool) -> None:
    from fiqa_lab.core.assessor import CAUTION

    if CAUTION in assessor.terms:
        print(assessor.terms[CAUTION])
    model, (host, port, *_) = assessor.describe(), listener.getsockname()
    url = f"{'https' if secure else 'http'}://{f'[{host}]' if ':' in host else host}:{port}"
    threshold = model["threshold"]
    decision = "no threshold" if threshold is None else f"threshold {threshold:.4g}"
    if not ip_address(host).is_loopback:
        plain = "" if secure else ", and faces travel unencrypted"
        print(f"Other machines can reach it. It asks for no login{plain}.")
    print(
        f"Serving {model['scorer']} with {model['aligner']}, {decision}, on {url}\n"
        f"The API is described at {url}/docs. Ctrl-C stops it.",
        flush=True,
    )
