from tests.driver.conftest import RESOLVED
from tests.support.runs import make_run, written


def test_a_config_that_still_has_an_auto_fails_the_run_and_names_it(drive):
    folder = make_run("r", overrides=RESOLVED[1:])
    assert drive(folder) == 1
    assert "model.dtype can't be auto" in written(folder, "finished")[0]["message"]
