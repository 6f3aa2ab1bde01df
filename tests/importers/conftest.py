import shlex

import pytest

from rltui_engine.importers.trainers import import_config


@pytest.fixture
def imported(tmp_path, monkeypatch):
    """imported("verl a=1", name=text) converts a command line in an empty folder that holds those files."""
    monkeypatch.chdir(tmp_path)

    def convert(command, workers=None, **files):
        for name, text in files.items():
            (tmp_path / name.replace("_", ".")).write_text(text)
        trainer, *words = shlex.split(command)
        conversion = import_config(trainer, words, workers)
        places = [*conversion.mapped, *conversion.ignored, *conversion.unsupported]
        assert len(places) == len(set(places))
        return conversion

    return convert
