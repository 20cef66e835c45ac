import pytest

import fastml


@pytest.fixture
def patched():
    fastml.patch_sklearn()
    yield
    fastml.unpatch_sklearn()
