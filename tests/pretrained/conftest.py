import socket
from threading import Thread

import pytest
from huggingface_hub import constants

from tests.pretrained.mock_hub import MockHub


@pytest.fixture
def hub(tmp_path, monkeypatch):
    """A hub of the test's own with an empty cache, for this process and for the commands that it starts."""
    with MockHub() as server:
        Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        cache = str(tmp_path / "cache")
        for name, value in {"HF_ENDPOINT": server.address, "HF_HOME": cache, "HF_HUB_CACHE": cache}.items():
            monkeypatch.setenv(name, value)
        monkeypatch.setattr(constants, "ENDPOINT", server.address)
        template = server.address + "/{repo_id}/resolve/{revision}/{filename}"
        monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)
        monkeypatch.setattr(constants, "HF_HUB_CACHE", cache)
        monkeypatch.setattr(constants, "HF_HUB_DISABLE_IMPLICIT_TOKEN", True)
        monkeypatch.setattr(constants, "HF_HUB_DISABLE_TELEMETRY", True)
        connect = socket.create_connection

        def connect_to_mock_only(address, *arguments, **options):
            assert address == server.server_address, f"the test tried to reach {address}"
            return connect(address, *arguments, **options)

        monkeypatch.setattr(socket, "create_connection", connect_to_mock_only)
        yield server
        server.shutdown()
