# Stops a program of the image at $_envbuild_root if it is for another processor than $_envbuild_machine. This is done
# here because the site's mount helper shows the image only to the command.

IFS= read -r -d '' -n 2000 _envbuild_info 2>/dev/null < "$_envbuild_root/meta/image.json"
# With an emulator such as QEMU, the kernel starts the programs of other processors too.
if [[ $_envbuild_info =~ \"arch\":\ *\"([^\"]+)\" && ${BASH_REMATCH[1]} != "$_envbuild_machine" ]] &&
    ! "$_envbuild_root/bin/python3" --version &>/dev/null; then
    _envbuild_problem="the image is for ${BASH_REMATCH[1]}, and this machine is $_envbuild_machine"
    _envbuild_name=${_envbuild_line[0]}
    if $_envbuild_by_wrapper; then _envbuild_name=${_envbuild_name##*/}; fi
    if [ -f "$_envbuild_root/bin/$_envbuild_name" ]; then
        printf 'error: %s\nhint: run it on an %s node\n' "$_envbuild_problem" "${BASH_REMATCH[1]}" >&2
        exit 126
    fi
    # A program of this machine may still be of use: `srun` can start the image's on other nodes.
    echo "warning: $_envbuild_problem, so its programs do not run here" >&2
fi
