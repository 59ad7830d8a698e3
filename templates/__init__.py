"""Jinja templates, installed as `translator.templates`. They only lay out text."""
