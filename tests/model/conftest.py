import pytest

from emugpu.cli.main import main


@pytest.fixture
def cli(capsys, tmp_path, monkeypatch):
    """cli("predict", ...) runs in an empty folder, and gives the status, stdout and stderr."""
    monkeypatch.chdir(tmp_path)

    def run(*arguments):
        with pytest.raises(SystemExit) as stopped:
            main([str(argument) for argument in arguments])
        return stopped.value.code, *capsys.readouterr()

    return run
