from rocm.amd_comgr import amd_comgr as comgr

SOURCE = 'extern "C" __attribute__((global)) void kernel(int *out) { *out = 1; }'


def bitcode(gpu, extra_opts=""):
    return comgr.ext.compile_hip_to_bc(
        SOURCE,
        f"amdgcn-amd-amdhsa--{gpu}",
        (6, 3, 0),
        extra_opts=extra_opts,
    )[0]
