# h5py and others include `mpi.h`, and count on being compiled with the wrapper. This way any compiler finds it.
if [ -n "${CRAY_MPICH_DIR:-}" ]; then _envbuild_prepend CPATH "$CRAY_MPICH_DIR/include"; fi
while IFS= read -r _envbuild_flag; do
    case $_envbuild_flag in
        -I/usr/include | -I/usr/local/include) ;;
        -I/*) _envbuild_prepend CPATH "${_envbuild_flag#-I}" ;;
    esac
done < <(mpicc -show 2>/dev/null </dev/null | command -p xargs -n 1 printf '%s\n' 2>/dev/null)
