"""The manual as a site: `make docs` builds it into build/site."""

project = "jaxdecept"
extensions = ["myst_parser", "sphinx.ext.autodoc", "sphinx.ext.napoleon"]
html_theme = "furo"
html_title = project
html_show_copyright = False

myst_heading_anchors = 3
default_role = "code"
highlight_language = "text"
suppress_warnings = ["misc.highlighting_failure"]  # Pygments has no lexer for CSV

autodoc_default_options = {"members": True, "exclude-members": "set_fit_request, set_score_request"}
autodoc_member_order = "bysource"
autodoc_inherit_docstrings = False
autodoc_typehints = "none"
napoleon_use_ivar = True
