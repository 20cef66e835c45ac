"""The scripts of scikit-learn's gallery, and which of them can run offline."""

import ast
from pathlib import Path

# Where Debian's python-sklearn-doc installs them.
FOLDER = Path("/usr/share/doc/python-sklearn-doc/examples")
DOWNLOADERS = ("urllib", "requests", "pooch", "scipy.datasets")


def _is_download(node):
    match node:
        case ast.Name(id=name) | ast.Attribute(attr=name):
            return name.startswith("fetch_")
        case ast.alias(name=name) | ast.ImportFrom(module=str(name)):
            return name.startswith(("fetch_", *DOWNLOADERS))
        case ast.Constant(value=str(text)):
            return text.startswith(("http://", "https://", "ftp://"))
    return False


def fetches_data(source):
    """Return whether a script names a function that downloads, or holds an address."""
    return any(map(_is_download, ast.walk(ast.parse(source))))


def offline_scripts(folder):
    """Return the scripts that fetch nothing, by names such as "svm/plot_iris_svc"."""
    return {
        path.relative_to(folder).with_suffix("").as_posix(): path
        for path in sorted(folder.rglob("plot_*.py"))
        if not fetches_data(path.read_bytes())
    }
