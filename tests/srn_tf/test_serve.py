"""`srn_tf.serve` as a process on 127.0.0.1, and its page in Chromium."""

import base64
import concurrent.futures
import contextlib
import http.client
import json
import os
import shutil
import time

import pytest

from srn_tf import Classifier, serve
from srn_tf.serving.http import guards
from tests import helpers
from tests.helpers import encode, picture, write_class, write_classes

pytestmark = pytest.mark.slow
BEE = encode(picture("bee", 9))


class Client:
    def __init__(self, port):
        self.port = port

    def send(self, path, body=None, **headers):
        with contextlib.closing(
            http.client.HTTPConnection("127.0.0.1", self.port, timeout=60)
        ) as link:
            link.request("GET" if body is None else "POST", path, body, headers)
            response = link.getresponse()
            content = response.read()
        is_json = response.getheader("content-type") == "application/json"
        return response.status, json.loads(content) if is_json else content

    def predict(self, body, **headers):
        status, answer = self.send("/predict", body, **headers)
        assert status == 200, answer
        return answer["predictions"]


@contextlib.contextmanager
def serving(*flags):
    process = helpers.start("srn_tf.serve", "--port=0", *flags)
    try:
        line = process.stdout.readline()
        assert "http://127.0.0.1:" in line, process.stderr.read()
        yield Client(int(line.rstrip("/\n").rpartition(":")[2]))
    finally:
        process.terminate()
        assert "Traceback" not in helpers.finish(process)[2]


@pytest.fixture(scope="module")
def client(model_dir, support):
    with serving(f"--model_dir={model_dir}", f"--support_dir={support}") as client:
        yield client


def test_bodies_forms_and_tf_servings_requests_answer_as_python_does(client, model_dir, support):
    (expected,) = Classifier.load(model_dir).enroll(support).predict(BEE, 3)
    (row,) = client.predict(BEE)
    assert list(zip(row["class_names"], row["probabilities"], strict=True)) == [
        (n, pytest.approx(p, abs=1e-5)) for n, p in expected.ranking
    ]
    assert (row["known"], row["error"]) == (expected.known, "")
    images = [BEE, b"junk", encode(picture("cat", 9), "HEIF"), b"/etc/passwd"]
    parts = (
        b'--x\r\nContent-Disposition: form-data; name="f"; filename="a"\r\n\r\n%s\r\n' % i
        for i in images
    )
    by_form = client.predict(
        b"".join(parts) + b"--x--\r\n", **{"Content-Type": "multipart/form-data; boundary=x"}
    )
    assert [(r["class_names"][0], bool(r["error"])) for r in by_form] == [
        ("bee", False),
        ("", True),
        ("cat", False),
        ("", True),
    ]
    instances = [{"image_bytes": {"b64": base64.b64encode(image).decode()}} for image in images]
    _, answer = client.send(
        "/v1/models/srn:predict",
        json.dumps({"instances": [*instances, str(support / "ant/00.png")]}),
    )
    assert answer["predictions"][:4] == by_form and "b64" in answer["predictions"][4]["error"]
    assert client.send("/healthz") == (200, {"status": "ok", "classes": 3})


@pytest.mark.parametrize(
    ("path", "body", "headers", "status"),
    [
        ("/healthz", None, {"Host": "shop.example"}, 403),
        ("/predict", BEE, {"Origin": "http://shop.example"}, 403),
        ("/predict", BEE, {"Origin": "null"}, 403),
        ("/predict", BEE, {"Host": "localhost:1", "Origin": "http://localhost:1"}, 200),
        ("/predict", b"", {"Content-Length": str(guards.MAX_BODY_BYTES + 1)}, 413),
        ("/predict", [bytes(2**20)] * 65, {}, 413),
        ("/predict", b"junk", {"Content-Type": "multipart/form-data"}, 400),
        ("/v1/models/srn:predict", b"[", {}, 400),
        ("/v1/models/srn:predict", json.dumps({"instances": [{}] * 257}), {}, 413),
        ("/photos/..%2F..%2Fsetup.py", None, {}, 404),
        ("/api/label", b"{}", {}, 404),
    ],
    ids=lambda value: str(value)[:30],
)
def test_what_is_refused(client, path, body, headers, status):
    assert client.send(path, body, **headers)[0] == status


def test_a_full_queue_is_refused_and_drains(client):
    with contextlib.ExitStack() as stack:
        for _ in range(guards.MAX_WAITING_REQUESTS):
            link = stack.enter_context(
                contextlib.closing(http.client.HTTPConnection("127.0.0.1", client.port))
            )
            link.request("POST", "/predict", b"half", {"Content-Length": "9"})
        assert any(client.send("/predict", BEE)[0] == 503 or time.sleep(0.1) for _ in range(50))
    assert any(client.send("/predict", BEE)[0] == 200 or time.sleep(0.1) for _ in range(50))


def test_a_busy_port_and_no_classes_are_refused(client, support, refused):
    assert "cannot listen" in refused(serve, f"--support_dir={support}", f"--port={client.port}")
    assert "nothing to serve" in refused(serve, "--port=0")


def test_a_new_version_is_picked_up_without_failing_a_request(model_dir, support, tmp_path):
    shutil.copytree(model_dir, tmp_path / "model")
    classifier = Classifier.load(model_dir).enroll(support)
    classifier.save(tmp_path / "bank.npz")
    with serving(f"--output_dir={tmp_path}") as client:

        def until_changed(_):
            for _ in range(5000):
                (row,) = client.predict(BEE)
                assert row["class_names"][0] == "bee"
                if "dog" in row["class_names"]:
                    return True
            return False

        with concurrent.futures.ThreadPoolExecutor(4) as pool:
            results = pool.map(until_changed, range(4))
            (tmp_path / "bank.npz").write_bytes(b"")
            time.sleep(1)
            classifier.enroll("dog", picture("dog", 0)).save(tmp_path / "bank.npz")
            assert all(results)


def contents(folder):
    return {str(path.relative_to(folder)): path.read_bytes() for path in folder.rglob("*.png")}


def test_labelling_from_nothing_and_relabelling_lose_no_photo(model_dir, tmp_path):
    (photos := tmp_path / "photos").mkdir()
    pool = write_classes(tmp_path / "pool", 3, [0])
    with serving(
        f"--model_dir={model_dir}", f"--support_dir={photos}", f"--unlabelled_dir={pool}"
    ) as client:

        def label(photo, name):
            return client.send("/api/label", json.dumps({"photo": photo, "class": name}))[0]

        assert client.send("/predict", BEE)[0] == 409
        first, second, third = (task["photo"] for task in client.send("/api/queue")[1]["queue"])
        assert [label(first, name) for name in ("../out", ".git", "", "a/b")] == [400] * 4
        assert label(str(pool / "class00/00.png"), "a") == 400
        assert [label(first, "a"), label(second, "a"), label(third, "b")] == [200] * 3
        before = contents(photos)
        assert sorted(before) == ["a/00 (2).png", "a/00.png", "b/00.png"]
        (row,) = client.send("/predict?explain", before["a/00.png"])[1]["predictions"]
        assert label(row["nearest"][0], "b") == 200
        assert sorted(contents(photos)) == [
            ".relabelled/a/00.png",
            "a/00 (2).png",
            "b/00 (2).png",
            "b/00.png",
        ]
        assert client.send("/api/undo", b"")[0] == 200 and contents(photos) == before
    assert len(contents(pool)) == 3


@pytest.fixture(scope="module")
def browser(tmp_path_factory):
    webdriver = pytest.importorskip("selenium.webdriver")
    if not (shutil.which("chromium") and shutil.which("chromedriver")):
        pytest.skip("needs chromium and chromedriver on PATH")
    options = webdriver.ChromeOptions()
    options.binary_location = shutil.which("chromium")
    quiet = "quic background-networking component-update sync gpu".split()
    flags = [
        "--headless",
        "--no-first-run",
        f"--user-data-dir={tmp_path_factory.mktemp('chromium')}",
        "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
    ]
    for flag in [
        *flags,
        *(f"--disable-{name}" for name in quiet),
        *["--no-sandbox"] * (os.geteuid() == 0),
    ]:
        options.add_argument(flag)
    with webdriver.Chrome(
        options, webdriver.ChromeService(shutil.which("chromedriver"))
    ) as browser:
        yield browser


@pytest.mark.parametrize("width", [1280, 360])
def test_the_page(browser, model_dir, tmp_path, width):
    hostile = "<img src=x onerror=alert(1)>"
    photos = write_classes(tmp_path / "photos", 2, range(3))
    write_class(photos / hostile, range(3))
    pool = write_classes(tmp_path / "pool", 4, range(10, 13))
    (query := tmp_path / "query.png").write_bytes(encode(picture(hostile, 9)))
    before = contents(photos)

    def find(selector):
        return browser.find_element("css selector", selector)

    def wait_for(selector, text):
        for _ in range(300):
            if text in find(selector).text and not find("body").get_attribute("aria-busy"):
                return
            time.sleep(0.1)
        pytest.fail(f"{selector} never showed {text}: {find('body').text}")

    with serving(
        f"--model_dir={model_dir}", f"--support_dir={photos}", f"--unlabelled_dir={pool}"
    ) as client:
        metrics = {"width": width, "height": 900, "deviceScaleFactor": 1, "mobile": False}
        browser.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", metrics)
        browser.get(f"http://127.0.0.1:{client.port}/")
        wait_for("#figure", "on 9 labelled photos")
        find("#file").send_keys(str(query))
        wait_for("#verdict", hostile)
        assert len(browser.find_elements("css selector", "#nearest img")) == 3
        find("body").send_keys("2")
        wait_for("#figure", "on 10 labelled photos")
        find("#choices .guess").click()
        wait_for("#summary", "from 11 photos")
        find("#class-name").send_keys("<b>new\n")
        wait_for("body", "<b>new cannot be the name of a folder")
        assert len(browser.get_log("browser")) == 1  # The refusal.
        find("#class-name").clear()
        find("#class-name").send_keys("&amp; new\n")
        wait_for("#summary", "4 classes")
        wait_for("#choices", "&amp; new")
        assert (photos / "&amp; new").is_dir()
        assert browser.execute_script("return document.documentElement.scrollWidth") <= width
        for count in (11, 10, 9):
            find("body").send_keys("u")
            wait_for("#summary", f"from {count} photos")
        assert contents(photos) == before and not (photos / "&amp; new").exists()
        assert not [entry for entry in browser.get_log("browser") if entry["level"] == "SEVERE"]
