# shellcheck shell=bash
# The start of every script that needs the services: sourced from the repository's root.

BOTFERRY_TEST_TOOLS=$(tests/install)
export BOTFERRY_TEST_TOOLS

# Builds the programs and becomes the one named, so that signals reach what must clean up.
exec_built() {
  # `--examples` turns on the features of dev-dependencies, as `cargo test` does. Without it,
  # the large dependencies would compile twice.
  cargo build --workspace --bins --examples
  local target
  target=$(cargo metadata --no-deps --format-version 1 |
    python3 -c 'import json, sys; print(json.load(sys.stdin)["target_directory"])')
  exec "$target/debug/$1" "${@:2}"
}

exec_harness() {
  exec_built botferry-harness "$@"
}
