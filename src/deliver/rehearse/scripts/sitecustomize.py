"""Starts the rehearsal. Each Python process of the command imports this from `PYTHONPATH`."""

import importlib.machinery
import importlib.util
import os
import sys

import envbuild_rehearsal

envbuild_rehearsal.start()

# This file hides any `sitecustomize` that the real job would run, so that one is run from here.
_elsewhere = [folder for folder in sys.path if folder != os.path.dirname(__file__)]
_hidden = importlib.machinery.PathFinder.find_spec("sitecustomize", _elsewhere)
if _hidden and _hidden.loader:
    _hidden.loader.exec_module(importlib.util.module_from_spec(_hidden))
