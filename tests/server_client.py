"""Starts `tensorflow_model_server` and prints its REST answer.

Start it under `unshare`: the server listens on every interface. Arguments: the export folder, and
a folder with `batching.config` and `request.json`.
"""

import pathlib
import subprocess
import sys
import time
import urllib.error
import urllib.request

from tests.private_network import raise_loopback

raise_loopback()
export_dir, folder = sys.argv[1], pathlib.Path(sys.argv[2])
flags = ["--rest_api_port=8501", "--model_name=srn", f"--model_base_path={export_dir}"]
flags += ["--enable_batching", f"--batching_parameters_file={folder / 'batching.config'}"]
server = subprocess.Popen(["tensorflow_model_server", *flags], stdout=sys.stderr)
try:
    for _ in range(120):
        try:
            url, body = "http://127.0.0.1:8501/v1/models/srn:predict", folder / "request.json"
            print(urllib.request.urlopen(url, body.read_bytes()).read().decode())
            break
        except urllib.error.URLError:
            time.sleep(0.5)
finally:
    server.kill()
