import pickle
import traceback

import cv2
import pytest

from walnut_edge.client import Client, NoResult

TOKEN = "a-token-for-the-tests"


def test_an_upload_is_answered_or_refused_for_its_own_fault(serve, scene):
    url = str(serve(token=TOKEN, limits={"upload_mib": 1}).base_url)
    client, large = Client(url, f"{TOKEN}\n"), bytes(32 << 20)
    picture = cv2.imencode(".png", scene((100, 100)))[1].tobytes()
    assert client.detect(picture)["detections"]
    assert not client.detect(picture, threshold=0.9999)["detections"]
    for asker, image, words in (
        (client, large, "too-large: .* 1 MiB"),
        (client, b"", "bad-image: .*empty"),
        (client, "tree.png", "bad-image: detect needs the bytes"),
        (Client(url), large, "unauthorized: send the token"),
        (Client(url, TOKEN[::-1]), large, "unauthorized: the token is wrong"),
    ):
        with pytest.raises(NoResult, match=words):
            asker.detect(image)


@pytest.mark.parametrize("tail", ["\nx", "\u20ac"])
def test_a_malformed_token_is_never_shown(serve, tail):
    with pytest.raises(NoResult, match="unauthorized: the token is wrong") as refusal:
        Client(str(serve(token=TOKEN).base_url), TOKEN + tail).status()
    assert TOKEN not in "".join(traceback.format_exception(refusal.value))


def test_a_failure_can_pass_between_processes():
    copy = pickle.loads(pickle.dumps(NoResult("stale", "too old")))
    assert (copy.code, str(copy)) == ("stale", "stale: too old")


def test_an_address_needs_its_scheme():
    with pytest.raises(NoResult, match="does not begin with http://"):
        Client("walnut").status()
