#!/bin/bash
# Usage, as root: make.sh PROGRAMS
# Has the release in the folder PROGRAMS write every stored format, once as root and once as a user, and keeps the
# results as stored/VERSION/ARCHITECTURE-ACCOUNT.tar.zst. The files hold absolute paths, so all happens in /mnt of a
# private mount namespace, and the tests unpack them there again. The keys in them are made here, for nothing else.
set -euo pipefail

# Edits, additions, removals, a folder that is made anew, links, a mode, an ignored and a protected file, a commit.
WORK='echo edited > README; echo new > new; ln new twin; ln -s README link; chmod 755 src/main.txt; rm gone
    rm -r remade; mkdir remade build; echo second > remade/second; echo made > build/out
    git add .; git commit -qm second; echo hook > .envrc'

project() {
    git init -q -b main --template= "/mnt/$1"
    cd "/mnt/$1"
    mkdir src remade
    echo hello > README; echo code > src/main.txt; echo gone > gone; echo first > remade/first; echo build > .gitignore
    git add .
    git commit -qm first
}

package() {
    mkdir -p "/mnt/tmp/$1-$2/bin"
    printf '#!/bin/sh\necho %s %s\n' "$1" "$2" | install /dev/stdin "/mnt/tmp/$1-$2/bin/$1"
    printf "name = '%s'\nversion = '%s'\nsummary = 'Says its name'\nlicense = 'MIT'\ndependencies = [%s]\n" \
        "$1" "$2" "${3-}" > "/mnt/tmp/$1-$2/aio-pkg.toml"
    aio-pkg build --from dir "/mnt/tmp/$1-$2"
}

# Runs the arguments until they print a line, then the command in $MEANWHILE, and kills them.
killed() {
    coproc RUN { exec "$@"; }
    local pid=$!
    read -r _ <&"${RUN[0]}"
    eval "${MEANWHILE-}"
    kill -KILL "$pid"
    wait "$pid" || true
}

# Usage: killed_at CALLS COUNT FOLDER COMMAND...   Kills the command at its COUNTth such system call on FOLDER.
killed_at() {
    local status=0
    strace -qq -o /dev/null -P "$3" -e "inject=$1:signal=KILL:when=$2" "${@:4}" || status=$?
    [ "$status" = 137 ]
}

packages() {
    package lib 1; package app 1 "'lib'"; package app 2 "'lib'"; package shared 1; package dropped 1
    aio-pkg keygen
    aio-pkg publish /mnt/team shared --expires 36500d
    aio-pkg repo add team /mnt/team --key "$AIO_HOME/packages/publisher.key.pub"
    mkdir /mnt/root
    aio-pkg install --root /mnt/root app=1
    # Between them, these leave every kind of step in .commit.
    for change in 'install app=2 dropped' 'remove app'; do
        local root=/mnt/half-${change%% *}
        mkdir "$root"
        aio-pkg install --root "$root" --copy app=1
        # shellcheck disable=SC2086
        killed_at getdents64 1 "$root/usr/local/aio-pkgs/.commit" aio-pkg $change --root "$root"
    done
    cp /mnt/team/archives/*/shared_*.tar.zst /mnt/shared.tar.zst
    aio-pkg drop shared
}

images() {
    mkdir -p /mnt/tmp/base/data /mnt/recipe
    echo base | tee /mnt/tmp/base/data/{kept,gone}
    aio-image import /mnt/tmp/base base
    aio-image tag base 127.0.0.1:5000/pulled:1
    aio-image push 127.0.0.1:5000/pulled:1
    aio-image remove 127.0.0.1:5000/pulled:1
    aio-image pull 127.0.0.1:5000/pulled:1
    echo copied > /mnt/recipe/copied
    printf 'base = "base"\nenv = ["WORD=built"]\n[[step]]\ncopy = "copied"\nto = "/data/"\n' > /mnt/recipe/built.toml
    aio-image build /mnt/recipe/built.toml
    # This sandbox's image loses its name, so that only the pin keeps it.
    echo unnamed > /mnt/tmp/base/data/kept
    aio-image import /mnt/tmp/base unnamed
    aio-run start boxed --image unnamed --workspace none --user 0 -v /mnt/bin/busybox:/busybox
    aio-run exec boxed -- /busybox sh -c '/busybox rm /data/gone; echo written > /data/new'
    aio-run snapshot boxed saved
    aio-image commit boxed@saved committed
    aio-run stop boxed
    aio-image remove unnamed
}

changes() {
    project plain
    aio-run -- sh -ec "$WORK"
    project named
    aio-run start box -e WORD=kept --net restricted -- echo logged
    aio-run allow box allowed.invalid
    aio-run exec box -- sh -ec "$WORK; aio-pkg install dropped; echo one > ~/note; ! getent hosts denied.invalid"
    aio-run snapshot box one
    aio-run exec box -- sh -ec 'echo two > ~/note; echo later > later'
    aio-run snapshot box two
    aio-run fork box@one forked
    aio-run exec forked -- sh -c 'echo forked > later'
    aio-run stop forked
    aio-pkg drop dropped
    aio-run exec box -- sh -ec 'echo three > ~/note; echo last > later'
    # A supervisor that is killed leaves the notes of a live slot.
    kill -KILL "$(grep -Po '"supervisor":\K[0-9]+' "$AIO_HOME/sandboxes/box/running")"
    aio-run stop box
    project trusted
    echo 'env = ["WORD=trusted"]' > aio.toml
    aio-run trust
    cat > /mnt/profile.toml <<< $'workspace = "read"\nenv = ["WORD=profile"]\ntimeout = "1m"'
    project killed
    killed aio-run -- sh -c 'echo saved > src/saved; echo up; sleep 600'
}

layers() {
    project layered
    # The second run here ends after the first has changed the same file.
    mkfifo /mnt/tmp/up
    # shellcheck disable=SC2094
    { read -r _ < /mnt/tmp/up; aio-run -- sh -c 'echo quick > both'; echo; } |
        aio-run -- sh -ec 'echo slow > both; echo up; read -r _' > /mnt/tmp/up
    aio-run -- sh -c 'echo lower | tee README lower'
    # Layers stay apart while a run has one mounted.
    MEANWHILE='aio-run -- sh -c "echo upper > README; rm gone"' killed aio-run -- sh -c 'echo up; sleep 600'
}

other_changes() {
    project main
    git worktree add -q /mnt/linked
    cd /mnt/linked
    aio-run -- sh -ec 'echo edited > README; git commit -qam linked'
    aio-run --fresh -- sh -c 'echo fresh > fresh'
    project half-applied
    aio-run -- sh -c 'echo applied | tee src/main.txt src/new'
    killed_at /^rename 2 "$PWD/src" aio-run apply
}

# The files that set this sandbox's policy are gone or changed by its next start.
own_policy() {
    project ruled
    echo 'env = ["FROM_PROJECT=kept"]' > aio.toml
    aio-run trust
    echo 'env = ["FROM_PROFILE=kept"]' > /mnt/tmp/profile.toml
    echo '{"defaultAction": "SCMP_ACT_ALLOW",
        "syscalls": [{"names": ["mkdir", "mkdirat"], "action": "SCMP_ACT_ERRNO", "errnoRet": 31}]}' > /mnt/tmp/seccomp.json
    aio-run start ruled --image base -v /mnt/bin/busybox:/busybox --seccomp /mnt/tmp/seccomp.json
    aio-run start profiled --image base -v /mnt/bin/busybox:/busybox --profile /mnt/tmp/profile.toml
    aio-run stop ruled profiled
    rm aio.toml
}

agents() {
    project agent
    aio-mcp config deny 'file_*' --when path.glob=.env
    aio-mcp config add commands.deny 'rm -rf'
    aio-mcp call shell_execute '{"command": "echo audited"}' --sandbox agent
    aio-mcp call file_read '{"path": ".env"}' --sandbox agent && exit 1
    aio-run remove --force agent
    until aio-mcp audit | grep "server ended"; do sleep 0.1; done
    for version in 1 2 3; do
        aio-mcp catalog submit --name tool --version "$version" --image built --workspace none \
            --mount /mnt/bin/busybox:/busybox --entrypoint '/busybox cat'
    done
    aio-mcp catalog approve tool@1
    aio-mcp catalog reject tool@2 --reason 'it is broken'
    AIO_HOME=/mnt/tmp/colleague aio-mcp catalog key > /mnt/colleague.pub
    aio-mcp catalog trust /mnt/colleague.pub
    mkdir ~/.claude
    echo '{"permissions": {"deny": ["Bash"]}}' > ~/.claude/settings.json
    aio-mcp install claude
    mkdir ~/.codex .cursor
    printf '[mcp_servers.aio]\ncommand = "aio-mcp" # mine\nargs = ["serve"]\n' > ~/.codex/config.toml
    aio-mcp install codex --workspace write
    echo '{"mcpServers": {"aio": {"command": "aio-mcp", "args": ["serve"]}}}' > .cursor/mcp.json
    echo > .cursor/permissions.json
    aio-mcp install cursor --workspace write --project
}

container() {
    mkdir -p /mnt/bundle/rootfs
    cd /mnt/bundle
    local ids='"uidMappings": [{"containerID": 0, "hostID": '$UID', "size": 1}]' user='' more='"cgroupsPath": "/aio-fixture"'
    [ "$UID" = 0 ] || user=', {"type": "user"}' more="$ids, ${ids/uid/gid}"
    cat > config.json <<END
{"ociVersion": "1.3.0", "root": {"path": "rootfs"}, "annotations": {"word": "kept"},
 "process": {"args": ["/busybox", "true"], "cwd": "/", "user": {"uid": 0, "gid": 0}},
 "mounts": [{"destination": "/busybox", "source": "/mnt/bin/busybox", "options": ["bind"]}],
 "hooks": {"poststop": [{"path": "/bin/sh", "args": ["sh", "-c", "echo stopped > /mnt/hooked"]}]},
 "linux": {"namespaces": [{"type": "pid"}, {"type": "mount"}$user], $more}}
END
    aio-runtime --root /mnt/containers create old < /dev/null
    cp -a /mnt/containers /mnt/tmp
    aio-runtime --root /mnt/containers delete --force old
    rm -r /mnt/containers /mnt/hooked
    mv /mnt/tmp/containers /mnt
    # The groups are named after the maker's own, and are moved to where a test can stand in for them.
    sed -i 's|"/sys/fs/cgroup|"/mnt/cgroup|g' /mnt/containers/old/state
    [ "$UID" = 0 ] || return 0
    # shellcheck disable=SC2016
    MEANWHILE='cp -a "$AIO_HOME/cgroups" /mnt/tmp' killed aio-run --workspace none --memory 64M -- sh -c 'echo up; sleep 600'
    until [ -z "$(ls "$AIO_HOME/cgroups")" ]; do aio-run --workspace none -- true; done
    cp -a /mnt/tmp/cgroups "$AIO_HOME"
    sed -Ei 's|"/sys/fs/cgroup[^"]*/aio-|"/mnt/cgroup/aio-|g' "$AIO_HOME"/cgroups/*
}

as_account() {
    mkdir -m 700 ~
    printf '[user]\nname = Tess Ter\nemail = tess@example.invalid\n' > ~/.gitconfig
    # A sandbox on the host's files starts only where these lead to the same places.
    realpath -m /{bin,sbin,lib,lib32,lib64,libx32,opt,nix,run/current-system} > /mnt/layout
    cd /mnt/tmp
    packages; images; changes; layers; other_changes; own_policy; agents; container
}

in_namespaces() {
    local programs=$1 id=$2 archive=$3 folder=$4 registry
    registry=$(realpath -m "$programs/../registry")/usr/bin
    mkdir "$folder"/{bin,tmp}
    cp "$programs"/aio-{run,image,pkg,mcp,runtime} "$(command -v busybox)" "$0" "$folder/bin"
    chmod 755 "$folder"
    chown -R "$id:$id" "$folder"
    echo "{version: 0.1, http: {addr: '127.0.0.1:5000'}, storage: {inmemory: {}}}" > "$folder/tmp/registry.yml"
    ip link set lo up
    PATH=$registry:$PATH OTEL_TRACES_EXPORTER=none setpriv --pdeathsig KILL \
        docker-registry serve "$folder/tmp/registry.yml" &> "$folder/tmp/registry.log" &
    until grep -qs 'listening on' "$folder/tmp/registry.log"; do kill -0 $!; sleep 0.1; done
    exec 3> "$archive"
    mount --bind "$folder" /mnt
    env -i HOME=/mnt/home AIO_HOME=/mnt/state PATH=/mnt/bin:/usr/bin:/bin USER=tester DOCKER_HOST=unix:///mnt/none \
        setpriv --reuid "$id" --regid "$id" --clear-groups bash /mnt/bin/make.sh as_account 3>&-
    # The caches describe this machine, and may be deleted at any time.
    rm -rf /mnt/{bin,tmp,state/cache,bundle/rootfs/dev}
    tar -C /mnt -c --format=posix --sort=name --numeric-owner --xattrs --xattrs-include='*' --warning=no-file-ignored \
        --pax-option=exthdr.name=%d/PaxHeaders/%f,delete=atime,delete=ctime . | zstd -19 >&3
}

umask 022
case ${1:?usage: make.sh PROGRAMS} in
    as_account | in_namespaces) "$@" ;;
    *)
        programs=$(realpath "$1")
        stored=$(dirname "$(realpath "$0")")/stored/$("$programs/aio-run" --version | cut -d ' ' -f 2)
        work=$(mktemp -d /var/tmp/aio-fixtures-XXXXXX)
        trap 'rm -rf "$work"' EXIT
        mkdir -p "$stored" "$work"/{root,user}
        for account in root:0 user:59000; do
            name=${account%:*} && archive=$stored/$(uname -m)-$name.tar.zst
            [ ! -e "$archive" ] || { echo "$archive exists, and a release's fixtures never change" >&2; exit 1; }
            unshare --net --pid --kill-child --mount-proc \
                "$0" in_namespaces "$programs" "${account#*:}" "$work/$name.tar.zst" "$work/$name"
            mv "$work/$name.tar.zst" "$archive"
        done
        ;;
esac
