# Prints each absolute path in the environment, with those that the loader searches first.
_envbuild_paths() {
    { printf '=%s\n' "${CRAY_LD_LIBRARY_PATH:-}" "${LD_LIBRARY_PATH:-}"; command -p env; } |
        command -p sed -n '/^_/d; /^MODULE/d; /^LMOD/d; s/^[A-Za-z0-9_]*=//p' | command -p tr : '\n' | command -p sed -n '\|^/|p'
}

# Prints the paths on standard input that were not there before a library's modules were loaded.
_envbuild_new() {
    { printf '%s\n' "$_envbuild_before" | command -p grep -vxF -f - /dev/fd/3 || true; } 3<&0
}

# Prints the first installation that the modules have named, and that has a file like $1. Modules agree on no variable for it.
_envbuild_installation() {
    _envbuild_paths | _envbuild_new | while IFS= read -r _envbuild_old; do
        [ ! -f "$_envbuild_old" ] || _envbuild_old=${_envbuild_old%/*}
        _envbuild_old=${_envbuild_old%/.}
        _envbuild_old=${_envbuild_old%/}
        _envbuild_old=${_envbuild_old%/pkgconfig}
        case $_envbuild_old in */lib/*-linux-gnu) _envbuild_old=${_envbuild_old%/*} ;; esac
        case $_envbuild_old in */lib | */lib64 | */bin | */include) _envbuild_old=${_envbuild_old%/*} ;; esac
        if [ -n "$(command -p find "$_envbuild_old/" "$_envbuild_old/lib/" "$_envbuild_old/lib64/" \
            "$_envbuild_old/lib/$(command -p uname -m)-linux-gnu/" -maxdepth 1 -iname "$1" 2>/dev/null)" ]; then
            printf '%s\n' "$_envbuild_old"
        fi
    done | command -p sed -n 1p
}

# Loads the modules in the arguments. It fails without a word while another library may yet make them available.
_envbuild_library_modules() {
    # What a module sets shows only against an environment without it, which the subshell makes.
    _envbuild_before=$(
        case :${LOADEDMODULES:-}: in
            (*":${_envbuild_main%%/*}"[:/]*) _envbuild_ask unload "${_envbuild_main%%/*}" >/dev/null 2>&1 || true ;;
        esac
        echo /; _envbuild_paths
    )
    for _envbuild_name in "$@"; do
        _envbuild_wanted=
        [ "$_envbuild_name" != "$_envbuild_main" ] || _envbuild_wanted=$_envbuild_version
        if [ -n "$_envbuild_is_patient" ]; then
            _envbuild_load "$_envbuild_name" "$_envbuild_wanted" 2>/dev/null || return 1
        elif ! _envbuild_load "$_envbuild_name" "$_envbuild_wanted"; then
            echo "activate: warning: cannot load the module $_envbuild_name" >&2
            return 1
        fi
    done

    # Cray's modules list their libraries in a variable that the loader does not read.
    _envbuild_name=$(printf '%s\n' "${CRAY_LD_LIBRARY_PATH:-}" | command -p tr : '\n' | _envbuild_new | command -p paste -sd : -)
    [ -z "$_envbuild_name" ] || _envbuild_prepend LD_LIBRARY_PATH "${_envbuild_name%:}"

    _envbuild_name=:${LOADEDMODULES:-}:
    _envbuild_name=${_envbuild_name#*":$_envbuild_main/"}
    _envbuild_name=${_envbuild_name%%:*}
    case $_envbuild_version:$_envbuild_name. in
        :* | *:"$_envbuild_version"[!0-9]*) ;;
        *:[0-9]*.*.) echo "activate: warning: the modules give $_envbuild_main $_envbuild_name, not the declared $_envbuild_version" >&2 ;;
    esac
}

# Puts the directory $2 on the search path $1, if it exists.
_envbuild_offer() {
    [ ! -d "$2" ] || _envbuild_prepend "$1" "$2"
}

# Sets the variable $1 to the prefix $2, unless a module has set it. An older value would name another installation.
_envbuild_point() {
    eval "_envbuild_old=\${$1:-}"
    case $_envbuild_old/ in "$2"/*) return 0 ;; esac
    if [ -z "$_envbuild_main" ] || [ -z "$(printf %s "$_envbuild_old" | _envbuild_new)" ]; then export "$1=$2"; fi
}

# Shows the installation $2 to the loader, compilers, pkg-config and CMake. The names of its variables start with $1.
_envbuild_expose() {
    case $2 in "" | /usr | /usr/local) return 0 ;; esac
    _envbuild_point "$1_ROOT" "$2"
    # h5py, for one, refuses NAME_DIR beside another way to say where the library is.
    eval "_envbuild_old=\${$1_INCLUDEDIR:-}\${$1_LIBDIR:-}\${$1_PKGCONFIG_NAME:-}"
    [ -n "$_envbuild_old" ] || _envbuild_point "$1_DIR" "$2"

    # A plugin may be a directory with nothing but its libraries.
    [ -d "$2/lib" ] || [ -d "$2/lib64" ] || _envbuild_offer LD_LIBRARY_PATH "$2"
    for _envbuild_name in "$2/lib/$(command -p uname -m)-linux-gnu" "$2/lib64" "$2/lib"; do
        _envbuild_offer LD_LIBRARY_PATH "$_envbuild_name"
        _envbuild_offer LIBRARY_PATH "$_envbuild_name"
        _envbuild_offer PKG_CONFIG_PATH "$_envbuild_name/pkgconfig"
    done
    _envbuild_offer PKG_CONFIG_PATH "$2/share/pkgconfig"
    _envbuild_offer CPATH "$2/include"
    _envbuild_offer CMAKE_PREFIX_PATH "$2"
}

# The arguments are how the names of its variables and of its files start, the declared prefix, the version to load, its own
# module, and then all its modules. `_envbuild_found` gets a line with its prefix.
_envbuild_library() {
    case $_envbuild_found in *$'\n'"$1="*) return 0 ;; esac
    _envbuild_variable=$1 _envbuild_stem=$2 _envbuild_at=$3 _envbuild_version=$4 _envbuild_main=$5
    shift 5
    if [ $# -gt 0 ]; then
        _envbuild_library_modules "$@" || return 0
        [ -n "$_envbuild_at" ] || _envbuild_at=$(_envbuild_installation "lib$_envbuild_stem*")
        [ -n "$_envbuild_at" ] || _envbuild_at=$(_envbuild_installation "*.so*")
    fi
    _envbuild_expose "$_envbuild_variable" "$_envbuild_at"
    _envbuild_found=$_envbuild_found$'\n'$_envbuild_variable=$_envbuild_at
}

_envbuild_libraries() {
@LIBRARIES@
}

# One library's module may need another's, so those that fail are tried again for as long as others succeed.
_envbuild_found= _envbuild_is_patient=1 _envbuild_known=-
while [ "$_envbuild_found" != "$_envbuild_known" ]; do
    _envbuild_known=$_envbuild_found
    _envbuild_libraries
done
_envbuild_is_patient=
_envbuild_libraries

unset -f _envbuild_paths _envbuild_new _envbuild_installation _envbuild_library_modules _envbuild_offer _envbuild_point \
    _envbuild_expose _envbuild_library _envbuild_libraries
unset _envbuild_before _envbuild_name _envbuild_wanted _envbuild_is_patient _envbuild_known _envbuild_variable _envbuild_stem \
    _envbuild_at _envbuild_version _envbuild_main
