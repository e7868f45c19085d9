"""The conformance suite on each kind of engine, for each kind of user."""

import pytest

from conformance import Conformance, NetworkConformance, Place
from harness import unused_uid

from . import images
from .engines import Docker, Podman

USER = unused_uid()
GVISOR = '[runtimes.docker]\nkind = "docker"\noci_runtime = "runsc"\nexec_gate = false'
READ_ONLY = '[runtimes.docker]\nkind = "docker"\nread_only = true'
# The engine, the image, whether an ordinary user starts Belljar, and its settings.
PLACES = {
    "docker": (Docker, images.debian, False, ""),
    "docker-busybox": (lambda: Docker(group=USER), images.busybox, True, ""),
    "docker-rootless": (lambda: Docker(rootless=USER), images.busybox, True, READ_ONLY),
    "podman": (Podman, images.busybox, False, ""),
    "podman-rootless": (lambda: Podman(rootless=USER), images.debian, True, ""),
    "gvisor": (Docker, images.debian, False, GVISOR),
}


@pytest.fixture(scope="module", params=PLACES)
def place(request):
    start, image, ordinary, settings = PLACES[request.param]
    with (
        start() as engine,
        Place(
            engine.runtime,
            settings,
            spec={"image": engine.load(image())},
            env=engine.env,
            ordinary=ordinary,
            python=image is images.debian,
            curl=image is images.debian,
        ) as place,
    ):
        yield place


class TestContainers(NetworkConformance, Conformance):
    def test_the_workload_cannot_read_its_guest_or_gain_privileges(self, place, box):
        if place.settings != GVISOR:
            return super().test_the_workload_cannot_read_its_guest_or_gain_privileges(place, box)
        # It guards only the memory of an undumpable process. See docs/docker.md.
        assert "Permission denied" in box.sh("head -c 1 /proc/1/mem 2>&1; true")
