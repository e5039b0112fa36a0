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


def apply_settings(prefix: str) -> None:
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
        if operation == "append" and old:
            is_left = any(entry.startswith(left) for entry in old.split(":"))
            value = f"{value}:{old}" if is_left else f"{old}:{value}"
        if operation != "default" or not old or (old.split("=", 1)[-1] + "/").startswith(left):
            os.environ[name] = value
    os.environ.update(ENVBUILD_PREFIX=prefix, ENVBUILD_IMAGE_CACHE=cache)


def link_matplotlib_settings() -> None:
    """Matplotlib has one variable for its cache and its settings, and moving the cache must not hide the user's."""
    folder = os.environ.get("MPLCONFIGDIR", "")
    if folder != os.environ.get("ENVBUILD_IMAGE_CACHE", "") + "/matplotlib":
        return
    config = os.environ.get("XDG_CONFIG_HOME") or os.path.join(os.environ.get("HOME", "/"), ".config")
    for name in ("matplotlibrc", "stylelib"):
        target = os.path.join(config, "matplotlib", name)
        link = os.path.join(folder, name)
        if os.path.exists(target) and not os.path.exists(link):
            os.makedirs(folder, exist_ok=True)
            os.symlink(target, f"{link}.{os.getpid()}")
            os.replace(f"{link}.{os.getpid()}", link)


def make_kernel_cache() -> None:
    """PyTorch makes only the last directory of this path, and otherwise warns and keeps nothing."""
    folder = os.path.dirname(os.environ.get("PYTORCH_KERNEL_CACHE_PATH", ""))
    if folder == os.environ.get("ENVBUILD_IMAGE_CACHE"):
        os.makedirs(folder, exist_ok=True)


def is_where_activated() -> bool:
    """Whether this is the node and the job in which envbuild has mounted the image."""
    host = os.uname().nodename + " "
    place = os.environ.get("ENVBUILD_PLACE", host)
    pairs = (word.split("=", 1) for word in place[len(host) :].split(" ") if word)
    return place.startswith(host) and all(os.environ.get(name, "") == value for name, value in pairs)


def use_wrapper(prefix: str) -> None:
    """Programs hand `sys.executable` to jobs on other nodes, where the image is not mounted."""
    wrappers = os.environ.get("ENVBUILD_WRAPPERS")
    is_for_this_image = os.environ.get("ENVBUILD_ACTIVE", "").startswith(prefix + ":")
    # A venv's Python is elsewhere, and finds the image by itself.
    folder, name = os.path.split(sys.executable)
    if not (wrappers and is_for_this_image and folder == prefix + "/bin"):
        return
    sys.executable = os.path.join(wrappers, name)

    # A task has found this Python on its inherited PATH, in a mount that another job may take away, or in a copy that
    # nothing has checked. So it starts again through the wrapper, unless it is embedded in another program.
    if not is_where_activated() and os.path.realpath("/proc/self/exe").startswith(folder + "/python"):
        with open("/proc/self/cmdline", "rb") as file:
            arguments = file.read().split(b"\0")[1:-1]
        if os.path.exists(sys.executable):
            os.execv(sys.executable, [os.fsencode(sys.executable), *arguments])


PREFIX = os.path.realpath(os.path.join(os.path.dirname(__file__), "..", "..", ".."))

hide_user_site()
use_wrapper(PREFIX)
# AMD's emulator loses its GPU when the child of a `vfork` closes the descriptors that it has inherited.
if "librocjitsu" in os.environ.get("LD_PRELOAD", ""):
    import subprocess

    vars(subprocess)["_USE_VFORK"] = False
# A venv's script sets this for its own Python, and no other should get it.
if os.environ.pop("ENVBUILD_VENV", None):
    os.environ.pop("PYTHONHOME", None)
try:
    apply_settings(PREFIX)
    link_matplotlib_settings()
    make_kernel_cache()
except OSError as error:
    print(f"envbuild: warning: there is no writable folder for caches: {error}", file=sys.stderr)
