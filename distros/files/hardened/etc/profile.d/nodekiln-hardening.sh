# shellcheck shell=sh
# A root shell writes no core dump either.
ulimit -c 0
