# Gives a Python our modules, and adapts its libraries: adapt_python.sh RUNTIME PYTHON
set -e
site=$("$2" -c 'import sysconfig; print(sysconfig.get_path("purelib"))')
ln -sf "$1"/inside/tollbox_*.py "$site"
echo 'import tollbox_site; tollbox_site.customize()' >"$site/tollbox.pth"
sh "$1/inside/adapt_libraries.sh" "$2" "$site"

# Libraries' own tests are left out, but for what their other modules import.
find "$site" -path '*/tests/*' \( -name 'test_*' -o ! -name '*.py' \) -type f -delete
# A sandbox cannot write bytecode there. Some files are not meant to compile.
"$2" -W ignore -m compileall -qq -j0 -x '/tests?/' "$site" || true
