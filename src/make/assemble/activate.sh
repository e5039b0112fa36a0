# Activates the environment that holds this file. In bash or zsh:  source /path/to/activate

if [ -z "${_envbuild_root:-}" ]; then
    _envbuild_root=${BASH_SOURCE:-}
    if [ -n "${ZSH_VERSION:-}" ]; then eval '_envbuild_root=${(%):-%x}'; fi
    if [ -z "$_envbuild_root" ]; then
        echo "activate: source this file from bash or zsh" >&2
        return 1
    fi
    _envbuild_root=$(command -p realpath -- "$_envbuild_root")
    _envbuild_root=${_envbuild_root%/*}
fi

# Caches go to a local folder that is private to this user and this image.
_envbuild_cache=${ENVBUILD_LOCAL_DIR:-${TMPDIR:-/tmp}}/envbuild-$EUID
[ -d "$_envbuild_cache" ] || command -p mkdir -p -m 700 -- "$_envbuild_cache" 2>/dev/null || true
if [ -L "$_envbuild_cache" ] || [ ! -O "$_envbuild_cache" ] || [ ! -w "$_envbuild_cache" ]; then
    _envbuild_cache=$(command -p mktemp -d /tmp/envbuild-XXXXXXXX)
fi
_envbuild_cache=$_envbuild_cache/caches/@ID@

# A value that another image's activation left is not the user's own. It may be a path, or an option with one.
_envbuild_default() {
    eval "_envbuild_old=\${$1:-}"
    case ${_envbuild_old#*=}/ in
        / | "${ENVBUILD_PREFIX:-/dev/null}"/* | "${ENVBUILD_IMAGE_CACHE:-/dev/null}"/*) export "$1=$2" ;;
    esac
}

# The user's own directories come first, but not those that another image has left.
_envbuild_append() {
    eval "_envbuild_old=\${$1:-}"
    case :$_envbuild_old: in
        *:"$2":*) ;;
        *:"${ENVBUILD_PREFIX:-/dev/null}"/*) _envbuild_prepend "$1" "$2" ;;
        *) export "$1=${_envbuild_old:+$_envbuild_old:}$2" ;;
    esac
}

@FUNCTIONS@
# Modules and conda's hooks read variables that may be unset.
case $- in *u*) _envbuild_strict=1; set +u ;; *) _envbuild_strict= ;; esac

# A PYTHONPATH from before the first activation is meant for another Python.
_envbuild_path=${PYTHONPATH:-}
case ${ENVBUILD_KEEP_PYTHONPATH:-} in
    "")
        if [ -n "$_envbuild_path" ] && [ "${ENVBUILD_PREFIX:-}" != "$_envbuild_root" ]; then
            echo "activate: warning: the image ignores PYTHONPATH;" \
                "set ENVBUILD_KEEP_PYTHONPATH to 1 to keep it, or to 0 to drop it quietly" >&2
        fi
        _envbuild_path=
        ;;
    0) _envbuild_path= ;;
esac

@SETTINGS@

if [ -d "$_envbuild_root/etc/conda/activate.d" ]; then
    _envbuild_hooks='for _envbuild_hook in "$_envbuild_root"/etc/conda/activate.d/*.sh; do
        if [ -f "$_envbuild_hook" ]; then . "$_envbuild_hook"; fi
    done'
    # The hooks are written for sh, which splits words where zsh does not.
    if [ -n "${ZSH_VERSION:-}" ]; then emulate sh -c "$_envbuild_hooks"; else eval "$_envbuild_hooks"; fi
fi

@ENV@
[ -z "$_envbuild_path" ] || _envbuild_prepend PYTHONPATH "$_envbuild_path"

export ENVBUILD_PREFIX="$_envbuild_root" ENVBUILD_IMAGE_CACHE="$_envbuild_cache"
if [ -n "$_envbuild_strict" ]; then set -u; fi
unset -f _envbuild_default _envbuild_prepend _envbuild_append _envbuild_ask _envbuild_load _envbuild_module
unset _envbuild_root _envbuild_cache _envbuild_old _envbuild_path _envbuild_strict _envbuild_hooks _envbuild_hook _envbuild_found
hash -r 2>/dev/null || true
