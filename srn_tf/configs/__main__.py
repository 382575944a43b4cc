"""Prints the path of each shipped recipe, for --flagfile.

Example:
  python -m srn_tf.configs
"""

from srn_tf.configs import recipes
from tfrecords_tools.common import cli


@cli.command(__doc__)
def main(arguments: cli.Arguments) -> None:
    """Runs the command."""
    print("\n".join(map(str, recipes().values())))


if __name__ == "__main__":
    main()
