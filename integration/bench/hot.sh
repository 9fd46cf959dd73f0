#!/usr/bin/env bash
# The launches that hot.py watches, the most important first.
# Usage: hot.sh RELEASE_FOLDER FOLDER_WITH_ITS_COPIES
set -euo pipefail
config=$(dirname "$(realpath "$0")")/data/engine-config.json
cd "$2"
chmod 755 .
# Only what must be quick runs from the copies.
install -D -t plain "$1"/aio-{run,pkg}
cp plain/aio-pkg .
install -D "$(command -v busybox)" image/bin/busybox
for name in true sleep; do ln -s busybox "image/bin/$name"; done

# shellcheck disable=SC2016 # The account's shell expands these.
launches='git init -q project; cd project; git -c user.name=- -c user.email=- commit -q --allow-empty -m -
  ../../aio-run --image ../../image --workspace none -- /bin/true
  for _ in 1 2; do ../../aio-run -- true; done
  ../../plain/aio-run start box; ../../aio-run exec box -- true; ../../plain/aio-run stop box
  ../../aio-run --allow example.test -- true'
for uid in 0 59001; do
  install -d -o $uid -g $uid home-$uid
  env -i -C home-$uid HOME="$PWD/home-$uid" PATH=/usr/bin:/bin setpriv --reuid $uid --regid $uid --clear-groups sh -ec "$launches"
done

runtime() {
  ./aio-runtime --root state "$@"
}

bundle() {
  jq --arg group "aio-hot-$$" '.root.path = "image" | .linux.cgroupsPath = $group | .process.args = $ARGS.positional' \
    "$config" --args "$@" >config.json
}

export AIO_HOME=$PWD/cache
bundle /bin/true
for _ in 1 2; do runtime run short; done
bundle /bin/sleep 60
runtime create long
runtime start long
runtime exec long /bin/true
runtime state long >/dev/null
runtime delete --force long
