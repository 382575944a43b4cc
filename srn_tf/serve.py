"""Serves a classifier over HTTP, with a page at / to try it and to label photos.

Example:
  python -m srn_tf.serve --support_dir=photos
  curl --data-binary @new.jpg http://127.0.0.1:8501/predict
"""

import dataclasses
import os

from srn_tf import flags
from srn_tf.classifying import arguments as classifier_arguments
from srn_tf.serving import versions
from tfrecords_tools.common import cli
from tfrecords_tools.common.errors import UserError
from tfrecords_tools.common.options import Flag

_SET_BY_THE_PIPELINE = {"model_dir", "bank", "support_dir", "unlabelled_dir", "precision", "method"}


@cli.command(
    __doc__,
    *classifier_arguments.FLAGS,
    classifier_arguments.METHOD,
    Flag("output_dir", "", "An output folder of pipeline.run, whose new versions are picked up."),
    dataclasses.replace(flags.TOP_K, default=versions.TOP_K),
    Flag("port", 8501, "0 takes any free one.", minimum=0, maximum=65535),
    Flag("host", "127.0.0.1", "The address to listen on. The server has no authentication."),
    Flag("allowed_hosts", "", "Further names by which clients may call the server, with commas."),
)
def main(arguments: cli.Arguments) -> None:
    """Runs the command."""
    from srn_tf.serving.http import server
    from srn_tf.serving.http.following import Follower
    from srn_tf.serving.http.labelling import Labeller
    from srn_tf.serving.http.service import Service

    if not (arguments.output_dir or arguments.support_dir or arguments.bank):
        raise UserError("nothing to serve; pass --support_dir, --bank or --output_dir")
    if arguments.output_dir and (stray := _SET_BY_THE_PIPELINE & arguments.given.keys()):
        raise UserError(f"--{min(stray)} does not go with --output_dir")
    labelling = bool(arguments.unlabelled_dir) and os.path.isdir(arguments.support_dir)
    with server.listen(arguments.host, arguments.port) as listener:
        labeller = None
        if arguments.output_dir:
            follower = Follower(
                arguments.output_dir, arguments.given_for(classifier_arguments.OperatingPoint)
            )
            service = Service(follower.load(), arguments.top_k)
            follower.start(service)
        else:
            request = classifier_arguments.Request(arguments, may_be_empty=labelling)
            if not labelling:
                request.require_classes()
            service = Service(request.load(), arguments.top_k)
            labeller = Labeller(service, arguments.support_dir) if labelling else None
        server.run(listener, service, labeller, arguments.allowed_hosts.split(","))


if __name__ == "__main__":
    main()
