# Keeps the service's image within Fly's limit: trim_image.sh RUNTIME. Never run it on a host.
set -e
# Documents, and the 3D drivers that FFmpeg's packages bring.
find /usr/share/doc -type f ! -name copyright -delete
rm -rf /usr/share/man/* /usr/share/info /usr/share/locale/*
rm -rf /usr/lib/*/dri /usr/lib/*/libLLVM-* /usr/lib/*/libz3.*
cd "$1"
# What only editors read, and other systems' programs.
find node_modules -type f \( -name '*.map' -o -name '*.d.ts' -o -name '*.d.?ts' \) -delete
for site in python/lib/*/site-packages toolchains/python*/lib/python*/site-packages; do
  rm -rf "$site"/pulp/solverdir/cbc/osx "$site"/pulp/solverdir/cbc/win "$site"/pyarrow/include
done
rm -f toolchains/go/go/pkg/tool/*/fix toolchains/java/lib/jvm/lib/src.zip
# The second Python compiles its rarer libraries when they are imported.
for library in toolchains/python*/lib/python*/site-packages/*/; do
  case $library in */numpy/ | */pandas/ | */matplotlib/ | */IPython/) continue ;; esac
  find "$library" -name '*.pyc' -delete 2>/dev/null || true
done
