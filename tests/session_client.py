"""Calls an export as TF Serving does, through a session. It imports nothing of the project.

Arguments: the version's folder, then image files. Prints `serving_default`'s answer as JSON.
"""

import json
import pathlib
import sys

import tensorflow as tf

with tf.compat.v1.Session(graph=tf.Graph()) as session:
    loaded = tf.compat.v1.saved_model.loader.load(session, ["serve"], sys.argv[1])
    signature = loaded.signature_def["serving_default"]
    images = [pathlib.Path(path).read_bytes() for path in sys.argv[2:]]
    fetches = {name: tensor.name for name, tensor in signature.outputs.items()}
    outputs = session.run(fetches, {signature.inputs["image_bytes"].name: images})
assert not {"srn_tf", "tfrecords_tools"} & sys.modules.keys()
print(json.dumps({name: value.tolist() for name, value in outputs.items()}, default=bytes.decode))
