#!/usr/bin/env bash
# Draws docs/rollout.svg, the README's picture, from what the demo prints. Run `make build` first.
set -euo pipefail
cd "$(dirname "$0")/.."
built=${CARGO_TARGET_DIR:-target}/debug

# It keeps each command of the last story, and of the output those lines that begin like this.
KEPT='^(\$ kubectl drift (try|explain|rollback)|# The edit is|NodePool general: Failed|  (Passed|Failed) '
KEPT+='|(State|Change|Step|At fault|To do):| +\[.\] |NodePool/general rolled|the rollback is|The (edit|trial) cost)'

CLICOLOR_FORCE=1 "$built/examples/demo" "$built/nodedrift" | sed -n '/^# 4\./,$p' | KEPT=$KEPT awk '
  BEGIN { columns = 132; colours[31] = "#ff7b72"; colours[32] = "#7ee787"; colours[33] = "#e3b341" }
  function escaped(text) { gsub(/&/, "\\&amp;", text); gsub(/</, "\\&lt;", text); return text }
  {
    plain = $0
    gsub(/\033\[[0-9;]*m/, "", plain)
    if (plain !~ ENVIRON["KEPT"]) next
    if (lines > 0 && plain ~ /^[$#]/ && last !~ /^#/) lines++
    last = plain
    base = plain ~ /^\$/ ? "#79c0ff" : plain ~ /^#/ ? "#8b949e" : "#e6edf3"
    colour = base; room = columns; spans = ""
    for (rest = $0 "\033[0m"; match(rest, /\033\[[0-9;]*m/); rest = substr(rest, RSTART + RLENGTH)) {
      text = substr(rest, 1, RSTART - 1)
      if (length(text) > room) text = room > 3 ? substr(text, 1, room - 3) "..." : ""
      room -= length(text)
      if (text != "") spans = spans "<tspan fill=\"" colour "\">" escaped(text) "</tspan>"
      code = substr(rest, RSTART + 2, RLENGTH - 3) + 0
      colour = code in colours ? colours[code] : code == 0 ? base : colour
    }
    body = body "<text x=\"14\" y=\"" 8 + 17 * ++lines "\" xml:space=\"preserve\">" spans "</text>\n"
  }
  END {
    printf "<svg xmlns=\"http://www.w3.org/2000/svg\" viewBox=\"0 0 %d %d\"", 28 + 7.3 * columns, 22 + 17 * lines
    print " font-family=\"ui-monospace, Menlo, Consolas, monospace\" font-size=\"12\">"
    print "<rect width=\"100%\" height=\"100%\" rx=\"6\" fill=\"#0d1117\"/>"
    print body "</svg>"
  }' >docs/rollout.svg
