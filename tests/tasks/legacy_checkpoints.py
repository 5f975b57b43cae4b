"""Converts new checkpoints to the module keys of weights format 1, for tests of resuming."""

from safetensors import safe_open

from avdemo.settings import Settings
from avdemo.training.artifacts import read_checkpoint, write_checkpoint
from avdemo.weights import migrate_keys


def downgrade_checkpoints(model_class, output_directory):
    """Rewrite each stage's checkpoint with the shipped file's keys, which start with the stage's name."""
    with safe_open(Settings().weights_directory / model_class.get_file_name(), "pt") as file:
        legacy_keys = file.keys()
    legacy_key_by_key = migrate_keys({key: key for key in legacy_keys}, model_class.key_migrations)
    paths = list((output_directory / "work").glob("*.checkpoint"))
    assert paths
    for path in paths:
        stage_name = path.stem.removeprefix(f"{model_class.model_type}-")
        renames = {
            key.partition(".")[2]: legacy_key.partition(".")[2]
            for key, legacy_key in legacy_key_by_key.items()
            if legacy_key.startswith(f"{stage_name}.")
        }
        checkpoint = read_checkpoint(path)
        for section in "network", "best":
            checkpoint[section] = {renames[key]: tensor for key, tensor in checkpoint[section].items()}
        del checkpoint["history"]
        write_checkpoint(path, checkpoint)
