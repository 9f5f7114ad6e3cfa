#!/bin/sh
# Stands in front of npm, which installs beside the nearest package.json or node_modules. Outside
# a project that would be the runtime's read-only /node_modules, where at home it is this folder.
npm=${0%/*}/.npm folder=$PWD
# These make projects, and want their folder empty.
case $1 in init | create | exec | x) exec "$npm" "$@" ;; esac
while [ -n "$folder" ]; do
  if [ -f "$folder/package.json" ] || [ -d "$folder/node_modules" ]; then exec "$npm" "$@"; fi
  folder=${folder%/*}
done
mkdir node_modules 2>/dev/null
"$npm" "$@"
status=$?
rmdir node_modules 2>/dev/null
exit "$status"
