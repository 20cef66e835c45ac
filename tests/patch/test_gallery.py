"""The gallery's runner starts no script that could fetch data."""

import pytest

from asv_bench.gallery.scripts import fetches_data


@pytest.mark.parametrize(
    ("source", "fetches"),
    [
        ("from sklearn.datasets import fetch_openml as load", True),
        ("datasets.fetch_covtype()", True),
        ("from urllib.request import urlopen", True),
        ("import urllib.request", True),
        ("from scipy.datasets import face", True),
        ("pd.read_csv('https://example.org/{}.csv'.format(name))", True),
        ("'''Unlike fetch_openml, see https://example.org'''\nload_iris()  # fetch_x", False),
    ],
)
def test_downloads_are_found(source, fetches):
    assert fetches_data(source) == fetches
