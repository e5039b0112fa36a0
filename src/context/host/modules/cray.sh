# cray-mpich needs a libfabric that only a login shell brings by itself.
_envbuild_has_fabric() {
    _envbuild_old=${CRAY_LD_LIBRARY_PATH:-}:${LD_LIBRARY_PATH:-}:
    while [ -n "$_envbuild_old" ]; do
        if [ -e "${_envbuild_old%%:*}/libfabric.so.1" ]; then return; fi
        _envbuild_old=${_envbuild_old#*:}
    done
    false
}
_envbuild_has_fabric || _envbuild_load libfabric 2>/dev/null || true
if ! _envbuild_has_fabric && [ -d @LIBFABRIC@ ]; then
    _envbuild_old=$(command -p find @LIBFABRIC@ -maxdepth 3 -name libfabric.so.1 | command -p sort -V | command -p tail -n 1)
    [ -z "$_envbuild_old" ] || _envbuild_prepend LD_LIBRARY_PATH "${_envbuild_old%/*}"
fi
unset -f _envbuild_has_fabric

# Cray's modules list their libraries in a variable that the loader does not read.
[ -z "${CRAY_LD_LIBRARY_PATH:-}" ] || _envbuild_prepend LD_LIBRARY_PATH "${CRAY_LD_LIBRARY_PATH%:}"
case ${CRAY_MPICH_VERSION:-$_envbuild_version}. in
    "$_envbuild_version${_envbuild_version:+.}"*) ;;
    *) echo "activate: warning: the modules give cray-mpich $CRAY_MPICH_VERSION, not the declared $_envbuild_version" >&2 ;;
esac
unset _envbuild_version
