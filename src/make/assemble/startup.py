"""Runs when the image's Python starts, and does what matters of activation if that was skipped."""

import os
import site
import sys

IMAGE_ID = ""
# A name, an operation, and a value in which NUL marks `prefix` and `cache`.
SETTINGS: "list[list[str]]" = []


def hide_user_site() -> None:
    """`pyvenv.cfg` does this earlier, but is not read by a link to Python or by a venv on top."""
    if site.ENABLE_USER_SITE and site.USER_SITE in sys.path:
        sys.path.remove(site.USER_SITE)
    site.ENABLE_USER_SITE = False


def cache_folder() -> str:
    """The same folder as `activate` chooses."""
    base = os.environ.get("ENVBUILD_LOCAL_DIR") or os.environ.get("TMPDIR") or "/tmp"
    private = os.path.join(base, f"envbuild-{os.geteuid()}")
    try:
        os.makedirs(private, mode=0o700, exist_ok=True)
        usable = not os.path.islink(private) and os.stat(private).st_uid == os.geteuid()
    except OSError:
        usable = False
    if not usable or not os.access(private, os.W_OK):
        import tempfile

        private = tempfile.mkdtemp(prefix="envbuild-")
    return os.path.join(private, "caches", IMAGE_ID)


def apply_settings() -> None:
    prefix = os.path.realpath(os.path.join(os.path.dirname(__file__), "..", "..", ".."))
    if os.environ.get("ENVBUILD_PREFIX") == prefix:
        return
    cache = cache_folder()
    # A value that another image left is not the user's own.
    left = tuple(os.environ[name] + "/" for name in ("ENVBUILD_PREFIX", "ENVBUILD_IMAGE_CACHE") if name in os.environ)
    for name, operation, template in SETTINGS:
        value = template.replace("\0prefix", prefix).replace("\0cache", cache)
        old = os.environ.get(name, "")
        if operation == "prepend" and old:
            value = f"{value}:{old}"
        if operation != "default" or not old or old.startswith(left):
            os.environ[name] = value
    os.environ.update(ENVBUILD_PREFIX=prefix, ENVBUILD_IMAGE_CACHE=cache)


hide_user_site()
# AMD's emulator loses its GPU when the child of a `vfork` closes the descriptors that it has inherited.
if "librocjitsu" in os.environ.get("LD_PRELOAD", ""):
    import subprocess

    vars(subprocess)["_USE_VFORK"] = False
# A venv's script sets this for its own Python, and no other should get it.
if os.environ.pop("ENVBUILD_VENV", None):
    os.environ.pop("PYTHONHOME", None)
try:
    apply_settings()
except OSError as error:
    print(f"envbuild: warning: there is no writable folder for caches: {error}", file=sys.stderr)
