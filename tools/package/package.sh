# shellcheck shell=bash
# Adds hwloc and the licences to dist/, lays it out as it is installed, and packs it.
# Sourced by ./dev.

VERSION=$(sed -n 's/^#define TUTTI_VERSION "\(.*\)"/\1/p' include/tutti.h)

# bundle LIBRARY FOLDER: copies it, and all that it needs beyond glibc, under private names.
bundle() {
  local name copy needed path
  name=$(basename "$1")
  copy=$2/libtutti-${name#lib}
  install -m 755 "$1" "$copy"
  "$PATCHELF" --set-soname "${copy##*/}" --set-rpath "\$ORIGIN" "$copy"
  for needed in $("$PATCHELF" --print-needed "$copy"); do
    [[ ! $needed =~ ^(ld-|lib(c|m|dl|rt|pthread)\.so) ]] || continue
    path=$(ldd "$1" | awk -v name="$needed" '$1 == name { print $3 }')
    [[ -e $path ]] || die "$name needs $needed, which is not installed"
    bundle "$path" "$2"
    "$PATCHELF" --replace-needed "$needed" "libtutti-${needed#lib}" "$copy"
  done
}

need_patchelf() {
  PATCHELF=$(command -v patchelf) || PATCHELF=$(conda_environment patchelf patchelf)/bin/patchelf
}

# bundle_hwloc FOLDER: Bazel's copy there still has hwloc's SONAME, and needs the system's libudev.
bundle_hwloc() {
  if [[ ! -e $1/libtutti-hwloc.so.15 ]]; then
    say "hwloc is missing, so NUMA nodes and NICs will be unknown: install hwloc 2 and build again"
    return
  fi
  need_patchelf
  mv "$1/libtutti-hwloc.so.15" .dev/libhwloc.so.15
  bundle .dev/libhwloc.so.15 "$1"
}

# copy_notices FOLDER: the terms of what is linked in or bundled, as far as the system has them.
copy_notices() {
  local package notice
  install -D -m 644 -t "$1" LICENSE
  for package in liburing-dev libexpat1-dev libudev1 libcap2; do
    for notice in {/usr,"$LIBRARY_PREFIX"}/share/doc/"$package"/copyright; do
      [[ ! -e $notice ]] || install -m 644 "$notice" "$1/$package.copyright"
    done
  done
  notice=dist/lib/libtutti-hwloc.copyright
  if [[ -e $notice ]]; then
    install -m 644 $notice "$1/libhwloc15.copyright"
    rm $notice
  fi
}

# lay_out FOLDER. libnccl.so.2 has a folder of its own, where no loader looks unless it is asked to.
lay_out() {
  local file
  need_patchelf
  install -D -m 755 -t "$1/bin" dist/bin/tutti
  install -D -m 755 -t "$1/lib" dist/lib/libtutti*.so.*
  install -D -m 755 -t "$1/lib/tutti" dist/lib/libnccl.so.2
  install -D -m 644 -t "$1/include" dist/include/tutti.h
  install -D -m 644 -t "$1/share/doc/tutti" dist/share/doc/tutti/*
  install -D -m 644 -t "$1/lib/pkgconfig" tools/package/tutti.pc
  install -D -m 644 -t "$1/lib/cmake/tutti" tools/package/*.cmake
  for file in "$1"/lib/{pkgconfig,cmake/tutti}/*; do
    sed -i "s/@VERSION@/$VERSION/" "$file"
  done
  # tutti run imports the Python package from here.
  (cd dist && find python -name '*.py') | while read -r file; do
    install -D -m 644 "dist/$file" "$1/share/tutti/$file"
  done
  ln -s libtutti.so.0 "$1/lib/libtutti.so"
  ln -s libnccl.so.2 "$1/lib/tutti/libnccl.so"
  "$PATCHELF" --set-rpath "\$ORIGIN/.." "$1/lib/tutti/libnccl.so.2"
}

# install_into PREFIX. Files are replaced and not overwritten, since jobs may have them mapped.
install_into() {
  local tree=.dev/tutti-$VERSION
  rm -rf "$tree"
  lay_out "$tree"
  { mkdir -p "$1" && cp -rP --remove-destination "$tree"/* "$1"; } || die "cannot install into $1"
  say "installed Tutti $VERSION into $1"
}

# The wheel's hook builds dist/ anew, so the archive is made after it, from the same tree.
release() {
  local python
  python=$(conda_environment packager python=3.10 pip)/bin/python
  rm -rf .dev/release
  "$python" -m pip wheel -q --no-deps --wheel-dir .dev/release .
  tar -C .dev --owner=0 --group=0 -czf ".dev/release/tutti-$VERSION-linux-$(uname -m).tar.gz" "tutti-$VERSION"
  mv .dev/release dist/
  ls dist/release/*
}
