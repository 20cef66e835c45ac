"""Sphinx's settings. `pages.py` writes what it reads."""

import sys
from pathlib import Path

import fastml

sys.path.insert(0, str(Path(__file__).parent))

project = "fastml"
release = fastml.__version__
extensions = ["myst_parser", "numpydoc", "sphinx.ext.viewcode", "links", "signatures"]

myst_heading_anchors = 4
default_role = "py:obj"
smartquotes = False  # They would curl the quotes of a parameter's values.

autosummary_generate = False
numpydoc_show_class_members = False
add_module_names = False
python_maximum_signature_line_length = 88
toc_object_entries_show_parents = "hide"

html_theme = "furo"
html_title = f"fastml {release}"
html_static_path = ["static"]
html_css_files = ["site.css"]
html_copy_source = False
html_show_copyright = False
