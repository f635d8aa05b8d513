"""The codec `tiles`. These modules are its reference path, and core/tiles/ gives the same bytes and pixels."""
