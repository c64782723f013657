import pytest

from common.api import root


@pytest.fixture(autouse=True)
def _test_routes(settings, monkeypatch):
    from tests.common.api import routes

    settings.ROOT_URLCONF = routes.__name__
    monkeypatch.setattr(root, "build_api", lambda: routes.api)
