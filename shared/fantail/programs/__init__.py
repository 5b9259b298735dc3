"""Finding, installing and starting other programs.

Importing any module here loads only the standard library, so a lookup is quick and needs no extra.
"""
