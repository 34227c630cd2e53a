# shellcheck shell=sh
# An idle shell ends after 15 minutes.
export TMOUT=900
