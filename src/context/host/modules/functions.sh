_envbuild_prepend() {
    eval "_envbuild_old=\${$1:-}"
    case $_envbuild_old: in
        "$2":*) ;;
        *) export "$1=$2${_envbuild_old:+:$_envbuild_old}" ;;
    esac
}

# The `module` function is missing in a job whose environment was not exported.
_envbuild_ask() {
    if command -v module >/dev/null 2>&1; then
        module "$@"
    elif [ -x "${LMOD_CMD:-${MODULES_CMD:-}}" ]; then
        eval "$("${LMOD_CMD:-$MODULES_CMD}" sh "$@")"
    else
        false
    fi
}

# A bare name gives the site's default, so the declared version in $2 is tried first.
_envbuild_load() {
    if [ -n "${2:-}" ] && _envbuild_ask load "$1/$2" 2>/dev/null; then return; fi
    _envbuild_ask load "$1"
}

_envbuild_module() {
    _envbuild_load "$@" || echo "activate: warning: cannot load the module $1" >&2
}
