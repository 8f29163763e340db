"""Turns `python3 main.py` into a warm interpreter, just before it would open main.py.

It imports the template's modules and then forks once for each job. A fork
enters the job's cell, gives up its privileges, and returns from here, so that
CPython itself runs the program, with no frame of ours above it.

Each page that a fork touches is copied, which is most of its cost. So all that
can be done before the first fork is.

This file imports only what every Python has loaded by now. The modules that are
loaded when start is called are thus the ones that a new process begins with.
"""

import os
import site
import sys

HOOK_DIR = os.path.dirname(__file__)


def install() -> None:
    """Removes all trace of how this file was found, and has site call start as its last act."""
    sys.path.remove(HOOK_DIR)
    _, had_path, rest = os.environb.pop(b"PYTHONPATH").partition(b":")
    if had_path:
        os.environb[b"PYTHONPATH"] = rest

    del sys.modules[__name__]
    site.execsitecustomize()
    usual, enabled = site.execusercustomize, site.ENABLE_USER_SITE

    def last_act() -> None:
        site.execusercustomize, site.ENABLE_USER_SITE = usual, enabled
        if enabled:
            usual()
        start()

    site.execusercustomize, site.ENABLE_USER_SITE = last_act, True
    if __name__ not in sys.modules:
        raise ImportError(name=__name__)  # which site expects of an image without one


def start() -> None:
    """Returns only in a fork that is ready to run its job."""
    loaded = set(sys.modules)
    sys.path.insert(0, HOOK_DIR)
    from warm_hidden import HiddenModules
    from warm_recorder import Recorder

    for name in set(sys.modules) - loaded:
        del sys.modules[name]
    with Recorder() as recorder:
        from warm_server import Server

        sys.path.remove(HOOK_DIR)
        del sys.path_importer_cache[HOOK_DIR]
        server = Server()
        for name in server.settings.hidden:
            __import__(name)
    for name in set(sys.modules) - loaded:
        if name.startswith("warm_"):
            del sys.modules[name]
    hidden = HiddenModules(loaded, recorder)
    del loaded, recorder  # else each fork would free them, and copy their pages to do so
    server.serve(hidden)


install()
