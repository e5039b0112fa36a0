# Sourced from the checkout's root. It has cargo compile and link for glibc 2.28 on each of `architectures`, with zig,
# which it installs in target/.

architectures=(x86_64 aarch64)
_tools=$PWD/target/release-tools
python3 -m venv "$_tools"
"$_tools/bin/pip" install -q -r scripts/release-requirements.txt
_zig=$("$_tools/bin/python" -c 'import ziglang; print(ziglang.__path__[0])')/zig

for _arch in "${architectures[@]}"; do
    # cargo-zigbuild turns the flags that are meant for gcc into zig's. A wrapper that is written anew would rebuild all.
    _wrapper="#!/bin/sh
export CARGO_ZIGBUILD_ZIG_COMMAND='$_zig'
exec '$_tools/bin/cargo-zigbuild' zig cc -- -fno-sanitize=all -target $_arch-linux-gnu.2.28 \"\$@\""
    _cc=$_tools/zigcc-$_arch
    [ "$(cat "$_cc" 2>/dev/null)" = "$_wrapper" ] || install /dev/stdin "$_cc" <<<"$_wrapper"
    export "CC_${_arch}_unknown_linux_gnu=$_cc" "CARGO_TARGET_${_arch^^}_UNKNOWN_LINUX_GNU_LINKER=$_cc"

    if [ ! -d "$(rustc --print target-libdir --target "$_arch-unknown-linux-gnu")" ]; then
        _sysroot=$(scripts/rust-std "$_arch-unknown-linux-gnu")
        export "CARGO_TARGET_${_arch^^}_UNKNOWN_LINUX_GNU_RUSTFLAGS=--sysroot=$_sysroot"
    fi
done
