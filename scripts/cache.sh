# shellcheck shell=bash
# Where scripts/setup keeps what it fetches or compiles, for all checkouts. Sourcing this puts those tools on PATH.
cache=${XDG_CACHE_HOME:-$HOME/.cache}/berth
PATH=$cache/lint-tools/bin:$PATH:$cache/deploy-tools/bin
