#!/usr/bin/env bash
# Usage: stats.sh TOP [FILE]. Prints one JSON object, which becomes the node's output.
set -eu
export LC_ALL=C
top=$1 file=${2:-$BUNDLE_DIR/main.bot}

tr -cs '[:alpha:]\200-\377' '\n' <"$file" | tr '[:upper:]' '[:lower:]' | sed '/^$/d' | sort >"$TMPDIR/words"

chart=
while read -r count word; do
  bar=$(printf '%*s' $((count < 40 ? count : 40)) '')
  chart+=$(printf '%-10s %s %d' "$word" "${bar// /█}" "$count")'\n'
done < <(grep '.....' "$TMPDIR/words" | uniq -c | sort -k1,1nr -k2 | head -n "$top")

printf '{"words": %d, "distinct": %d, "chart": "%s"}\n' \
  "$(wc -l <"$TMPDIR/words")" "$(uniq "$TMPDIR/words" | wc -l)" "$chart"
