#!/bin/bash -p
# envbuild's wrapper: starts the image's program of the name that it is called by, on any node.
# It is not for sh, which may drop exported functions. With -p, bash reads no start-up file.
@PATHS@
# HOSTTYPE will not do here, since a job inherits it from the login node.
_envbuild_node=${BASH_VERSINFO[5]%%-*}
if [[ $_envbuild_node != @ARCH@ && -x $_envbuild_program ]] && ! "$_envbuild_program" --version &>/dev/null; then
    @ON_OTHER_PROCESSOR@
fi
exec "$_envbuild_program" @COMMAND@ "$_envbuild_image" -- "$0" "$@"
