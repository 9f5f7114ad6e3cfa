# Runs Bash cells in one shell, so that variables, functions and the folder stay.
eval "exec 200<&${CELL_PIPES%,*} 201>&${CELL_PIPES#*,} ${CELL_PIPES%,*}<&- ${CELL_PIPES#*,}>&-"
unset CELL_PIPES
trap 'return 130 2>/dev/null' INT
echo '{}' >&201
while IFS= read -r -u 200 __cell; do
  [ -n "$__cell" ] || continue
  eval "$__cell" 200<&- 201>&-
  echo "{\"exit_code\": $?}" >&201
done
