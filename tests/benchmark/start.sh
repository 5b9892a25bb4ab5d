# shellcheck shell=bash
# How `tests/bench` and `tests/compare` start the benchmark: sourced after tests/common.sh.

exec_benchmark() {
  cargo build --release --workspace --bins
  local programs
  programs=$(cargo metadata --no-deps --format-version 1 |
    python3 -c 'import json, sys; print(json.load(sys.stdin)["target_directory"])')/release
  # Where a runner's scratch is by default. /tmp may be in memory, where no write is durable.
  TMPDIR=$(dirname "$BOTFERRY_TEST_TOOLS")
  export TMPDIR

  if [[ -n ${BOTFERRY_TEST_MONGO_URL:-} || " $* " == *" --help "* ]]; then
    exec "$programs/botferry-benchmark" "$@"
  fi
  exec "$programs/botferry-harness" with-services "$programs/botferry-benchmark" "$@"
}
