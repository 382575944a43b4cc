"""Serves an earlier version again, under a new number: to go back, or to repair the newest."""

import dataclasses
import shutil

from pipeline.stages.workspace import Version, Workspace
from srn_tf.classifying.bank import Bank
from srn_tf.classifying.classifier import Classifier
from srn_tf.models.lazy import LazyModel
from srn_tf.runtimes import startup
from srn_tf.serving import versions
from tfrecords_tools.common.errors import UserError, some


def republish(workspace: Workspace, number: int) -> Version:
    """It serves until the inputs next change. A damaged export is made again from its parts."""
    pushed = workspace.pushed()
    served = workspace.served()
    if served is None or number not in pushed:
        raise UserError(f"{workspace.serving} has no version {number}; it has: {some(pushed, 20)}")
    version = dataclasses.replace(
        pushed[number],
        number=workspace.next_number(),
        inputs=served.inputs,
        training=served.training,
    )
    bank = Bank.load(workspace.bank(number))
    model = LazyModel.open(str(workspace.weights(version.weights)))
    _ = model.summary  # It loads the weights, unless they are unchanged since they last loaded.
    with versions.staging(workspace.serving) as staged:
        shutil.copytree(workspace.serving / str(number), staged)
        if not versions.is_whole(staged):
            shutil.rmtree(staged)
            startup.import_tensorflow()
            from pipeline.stages.pushing import export_checked

            export_checked(Classifier(model, bank), staged)
        shutil.copytree(workspace.history(number), workspace.history(version.number))
        workspace.record(version)
        versions.publish(staged, version.number)
    return version


def repair(workspace: Workspace) -> list[str]:
    """Replaces the served version if its export is damaged. Returns what the user should know."""
    served = workspace.served()
    if served is None or versions.is_whole(workspace.serving / str(served.number)):
        return []
    try:
        again = republish(workspace, served.number)
    except (UserError, OSError) as error:
        return [f"Version {served.number} is damaged, and cannot be made again ({error})."]
    return [f"Version {served.number} was damaged, and has been made again as {again.number}."]
