"""What ``init`` and ``check`` say of the classes that leave, and of those that stay."""

import pytest
from typer.testing import CliRunner

from tada.data.synthetic import NEW_CLASS, write_folder
from tada_client.cli import app


@pytest.mark.parametrize("private", [False, True])
def test_init_and_check_say_what_stays_and_what_masking_cannot_hide(tmp_path, private):
    write_folder(data := tmp_path / "data", {NEW_CLASS: 12}, labelled=6, size=16)
    (data / "unlabelled").rename(data / "Jane Doe")
    init = [
        "init",
        tmp_path / "site",
        "--name=north",
        "--data",
        data,
        f"--set=classes=[{NEW_CLASS}]",
    ]
    init += [f"--set=privacy.private_classes=[{NEW_CLASS}]"] * private
    for words in (init, ["check", "--site", tmp_path / "site/config.yaml"]):
        result = CliRunner().invoke(app, list(map(str, words)), catch_exceptions=False)
        said = " ".join(result.output.split())
        assert 'names them: "Jane Doe". To share' in said
        assert (f'site labels "{NEW_CLASS}", masking cannot hide' in said) != private
