"""Sphinx's settings for the API reference."""

project = "eigenmef"
extensions = ["sphinx.ext.autodoc", "numpydoc"]
default_role = "py:obj"
autodoc_default_options = {"members": True, "undoc-members": True}
autodoc_typehints = "none"
numpydoc_show_class_members = False
toc_object_entries_show_parents = "hide"
