import pytest

from tests.support.model_figures import FIGURES, write_config_json


@pytest.fixture(scope="session")
def models(tmp_path_factory):
    """A folder with the config.json of each public model, and no weights."""
    root = tmp_path_factory.mktemp("figures")
    for name in FIGURES:
        write_config_json(root, name)
    return root
