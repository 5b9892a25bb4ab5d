#!/bin/sh
# Writes its input to the file $1, unless links lead that into `.git`. $2 is the refusal.
refusal=$2
stay_out_of_git() {
    real=$(readlink -f "$1") || { echo "cannot follow $1" >&2; exit 1; }
    real=$real/
    case /${real#"$(pwd -P)"/} in
    */.[gG][iI][tT]/*) echo "$refusal" >&2; exit 1 ;;
    esac
}
existing=$1
until [ -e "$existing" ] || [ -L "$existing" ] || [ "$existing" = . ]; do
    existing=$(dirname "$existing")
done
stay_out_of_git "$existing"
# Where a `..` leads is known only once the directories before it exist.
mkdir -p "$(dirname "$1")" && stay_out_of_git "$1" && cat >"$1"
