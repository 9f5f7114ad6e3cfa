# The last step of building a runtime, for both backends: finish.sh RUNTIME NODE
set -e
recipe=$(realpath "${0%/*}")
cd "$1"
rm -rf bin fonts
mkdir bin
case $2 in "$1"/*) ln -s "$2" bin/node ;; *) cp -L "$2" bin/node ;; esac
# conda-forge's Node has no built-in snapshot, and so would compile its own modules at every start.
if [ "$(bin/node -p 'String(process.config.variables.node_use_node_snapshot)')" = false ]; then
  env -i bin/node --snapshot-blob bin/node.snapshot --build-snapshot node:generate_default_snapshot ||
    rm -f bin/node.snapshot
fi
ln -s "$1"/node_modules/@esbuild/linux-*/bin/esbuild bin/esbuild
# The kernel hides the memory of a process whose binary cannot be read.
install -m 111 /bin/sh bin/init
sh "$recipe/adapt_python.sh" "$1" python/bin/python
python/bin/python -m compileall -q inside
mkdir fonts
HOME=/nonexistent MPLCONFIGDIR=fonts python/bin/python -c 'import matplotlib.font_manager'
