#!/usr/bin/env bash
# Makes each target's first inputs, mostly with real tools, and its dictionary: FOLDER/TARGET and FOLDER/TARGET.dict.
# Usage: seed.sh BIN_FOLDER FOLDER
set -euo pipefail
bin=$(realpath "$1") seeds=$(realpath -m "$2") top=$(realpath "$(dirname "$0")/../..")
work=$(mktemp -d)
export AIO_HOME=$work/state GIT_CONFIG_GLOBAL=/dev/null GIT_CONFIG_NOSYSTEM=1
trap '"$bin/aio-run" remove --force seed &>/dev/null || :; rm -rf "$work"' EXIT

# Starts the target $1. Its dictionary has the short strings and the fields in the sources at the other arguments.
target() {
  into=$seeds/$1 count=0
  rm -rf "$into"
  mkdir -p "$into" "$work/$1"
  cd "$work/$1"
  python3 "$top/integration/fuzz/seeds.py" words "$top" "${@:2}" >"$into.dict"
}
keep() { for file; do install -m 644 "$file" "$into/$((count += 1))"; done; }
# With printf's escapes.
texts() { for text; do keep <(printf '%b' "$text"); done; }
# An input in two parts.
pair() { keep <(cat "$1" && printf '\n@@\n' && cat "$2"); }
examples() { awk -v to="$into/example" '/^```/ { name = $0 == "```toml" ? to (++n) : ""; next } name { print >name }' "$@"; }

target extractor images/archive/src
mkdir -p tree/folder
echo text >tree/folder/file
ln tree/folder/file tree/hard
ln -s ../outside tree/link
touch tree/{.wh.folder,folder/.wh..wh..opq,"$(printf 'long%.0s' {1..30})"}
truncate -s 512K tree/sparse
for format in gnu pax; do tar -C tree -cS -b1 --format=$format -f "$into/$format" .; done
tar -C tree -c -b1 folder hard link | tee "$into/plain" | gzip >"$into/gzip"

target manifests images/{store,http}/src pkg-manager/packages/src
mkdir -p tool/bin
printf '#!/bin/sh\n' | install /dev/stdin tool/bin/tool
"$bin/aio-pkg" build ./tool
cp "$AIO_HOME"/packages/repository/archives/*/*.zst "$seeds/extractor/zstd"
"$bin/aio-image" import tool tool --env A=b --cmd tool
"$bin/aio-image" export tool tool.tar
keep "$AIO_HOME"/packages/repository/{index.json,unpacked/*/aio-pkg.json} <(tar -xOf tool.tar index.json)
keep "$AIO_HOME"/images/blobs/*
digest=sha256:$(printf '0%.0s' {1..64})
texts "example.com:5000/a/b:c@$digest" 'jq>=1:1.6-2,<2' '1:1.6-2 1.6~rc1 1.06+b1' \
  'Basic realm="a", Bearer realm="https://example.com/token",service=a,scope="repository:a:pull"' \
  'https://u:p@example.com:443/v2/a\n../b?c' 'http://[::1]:5000/\n//localhost/a'

target profiles profiles/src integration/mcp/catalog/src images/cli/src/build/recipe.rs
keep "$top"/profiles/builtin/{default,strict,build}.toml "$top"/images/recipes/*.toml
examples "$top"/docs/{reference,network,recipes,catalog}.md
limits='memory = "1G"\ncpus = 1.5\npids = 9\ntimeout = "1h30m"\nallow = ["@pip", "*.a.test:1-9"]\nallow-host-port = 80\n'
pair <(printf '%b' "$limits") "$top/profiles/builtin/strict.toml"
pair "$top/profiles/builtin/strict.toml" <(printf '%b' "${limits}workspace = 'write'\nmount = '/a:/b:rw'")
texts "name = 'a'\nversion = 1.10\nimage = '$digest'\nentrypoint = 'sh -c'\ndescription = 'a b'\n${limits}sets.a = ['b']" \
  '[fd00::/8]:*' '[::ffff:10.0.0.0/104]:80' '[::1]:0:80/tcp' 0.5GiB 1m30s /a:/b:ro /tmp:50% 1000:0 oci:runsc NET_RAW a@1.0-rc1

target policies integration/mcp/policy/src
examples "$top/docs/mcp-policy.md"
for policy in "$into"/example* "$top"/integration/mcp/policy/data/*.toml; do pair "$policy" <(echo git push); done
texts '{"default": "deny", "rules": [{"tool": "file_*", "action": "allow", "when": {"path": {"not": {"glob": "a/**"}}}}]}\n@@\na/b' \
  'view-source:file:///a' 'localhost:80/a' 'a*b?c aabbc'
# The tests' tables have a command on each line.
while IFS= read -r line; do
  keep <(printf '%s' "${line//⏎/$'\n'}")
done < <(sed -n 's/^        //p' "$top/integration/mcp/policy/tests/rules/commands.rs")

target greetings runtime/net/src/{dns,hello,forward,proxy,resolver,url}.rs
python3 "$top/integration/fuzz/seeds.py" hellos "$into"
question='\x01a\x04test\0\0\x01\0\x01'
texts "ab\x01\0\0\x01\0\0\0\0\0\0$question" "ab\x01\x20\0\x01\0\0\0\0\0\x01$question\0\0\x29\x04\xd0\0\0\0\0\0\0" \
  'POST /a HTTP/1.1\r\nHost: b\r\nContent-Length: 1\r\n\r\naGET / HTTP/1.0\r\nAccept: */*\r\n\r\n' \
  'PUT / HTTP/1.1\r\nTransfer-Encoding: chunked\r\n\r\n1;x\r\na\r\n0\r\n\r\n' 'HTTP/1.1 200 OK\r\nVia: a\r\n\r\nSSH-2.0' \
  '\x05\x02\x01\0\x05\0\0\x03\x01a\0\x50SSH' '\x05\0\x05\0\0\x01abcd\0\x50' 'dTpw+/8x= dTpw%2B%2F8x' '[::1]:3128/a?b' '.a.test,10.0.0.0/8'
syn='\x80\0\x01\xbb\xff\xff\xff\xff\0\0\0\0\x50\x02\xff\xff\0\0\0\0'
texts "\x45\0\0\x28\0\0\0\0\x40\x06\0\0\x0a\0\0\x01\xc0\0\x02\x01$syn" "\0\0\0\0\0\0\0\0\0\0\xff\xff\xc0\0\x02\x01$syn" \
  '10.0.0.1 b A.test. # c\n::1\ta.test\nhosts: files dns\n'

target control runtime/launch/src/channel.rs runtime/sandbox/src/named/{control,description,reach}.rs \
  integration/mcp/audit/src runtime/sys/src/error.rs integration/mcp/server/src/{shell/state,protocol/message,browser/keys}.rs
git init -q .
echo old >changed
"$bin/aio-run" -- sh -c 'echo new >changed; mkdir folder; ln -s a folder/link'
keep "$AIO_HOME"/changes/*/state <(head -n 12 /proc/self/mountinfo)
# A review of a running sandbox leaves the marks and the journal.
"$bin/aio-run" start seed
"$bin/aio-run" exec seed -- sh -c 'mkdir -p folder; ln -sf b folder/link; rm changed'
"$bin/aio-run" snapshot seed first
mapfile -t made < <(find "$AIO_HOME" -type f \( -name marks -o -name journal -o -name record -o -path '*/captured/*' \))
keep "${made[@]}"
for shell in bash sh; do keep <(env -i A=$'a\n\e\xff' B="'\"\$\\" $shell -c 'pwd; printf "\0"; export -p; printf "\0"'); done
texts '{"jsonrpc":"2.0","id":1,"method":"tools/call","params":{"name":"a","arguments":{"b":["\\",\\ud83d\\ude00", 1]},"_meta":{"progressToken":1}}}' \
  '{"jsonrpc":"2.0","id":"a","method":"ping"}' 'Control+Shift+a'
zeros=${digest#*:} record='"kind":"call","prev":"PREV"SEAL\n'
texts "{\"format\":1,\"first\":1,\"file\":1,\"bytes\":0,\"seq\":0,\"hash\":\"$zeros\"}\n@@\n{\"seq\":1,$record{\"seq\":2,$record"
outcome='{"status":{"Killed":9},"timed_out":false,"findings":{"refused_calls":[1],"tried_network":true,"full":["/a",[255]],"tasks_started":1,"processes_left":0}}'
texts '"Exec"' '{"Stop":{"secs":1,"nanos":0}}' '{"Signal":{"number":15,"whole_job":true}}' '{"NeedsSource":1}' \
  "{\"Ended\":{\"outcome\":$outcome,\"command\":[\"a\"]}}" "{\"Event\":{\"Ended\":$outcome}}" \
  '{"Failed":{"kind":{"NoIdMap":"/a"},"what":"a","errno":2,"remedy":"b"}}' '{"View":{"target":"/a","read_only":true}}' \
  '{"Reach":{"reach":{"rules":["@pip"],"host_ports":[80]},"added":[{"pattern":"a.test:1","rule":"a","is_configured":false}]}}' \
  '1 1 0:1 / / rw - ext4 a rw\n2 1 0:1 /a\\040b /c rw shared:1 - ext4 a rw' 'password\n{"url":"a/files/b","data":"c","text":["password"]}'

target bundles runtime/oci/src/{config,plan,go_flags.rs} profiles/src/seccomp/{format,oci,words}.rs runtime/launch/src/cgroup/container/annotations.rs
"$bin/aio-runtime" spec
mv config.json root.json
"$bin/aio-runtime" spec --rootless
python3 "$top/integration/fuzz/seeds.py" bundles "$into" root.json config.json "$top/integration/bench/data/engine-config.json"
texts '-debug=true --root /a run -bundle b -d=false --keep c' 'exec -tty a -e B=1 ls -t' 'ps -f json a -f'

target git runtime/sandbox/src/git
for format in sha1 sha256; do
  git init -q --object-format=$format $format
  cd $format
  mkdir folder
  touch a folder/{file.txt,other} later
  git add a folder
  git -c user.name=a -c user.email=a@a.test commit -qm a
  git -c user.name=a -c user.email=a@a.test tag -m a v1
  git remote add origin https://example.com/a.git
  git config branch.main.remote origin
  git config user.name 'a "b" ; c'
  git pack-refs --all
  keep .git/{index,config,packed-refs}
  git add -N later
  git update-index --index-version 4
  keep .git/index
  git update-index --split-index
  echo changed >a
  git -c splitIndex.maxPercentChange=100 add a
  git -c splitIndex.maxPercentChange=100 rm -q --cached folder/other
  pair .git/index "$(git rev-parse --shared-index-path)"
  cd ..
done
keep "$top/.gitignore"
texts 'gitdir: own\r\n\n@@\n.\n\n@@\n# a\n../../../other/.git/objects\n' 'gitdir: own\n@@\n../../other/.git' 'gitdir: ../other/.git'

target software pkg-manager/catalogue/src/{script.rs,sources/debian.rs} runtime/sandbox/src/network/clients
echo 'char zeros[ZEROS]; void _start(void) {}' >small.c
small=(-nostdlib -g1 '-Wl,--no-as-needed,-z,noseparate-code,-z,norelro,-rpath,/old' small.c -lc)
cc -DZEROS=1 -o "$into/program" "${small[@]}"
cc -DZEROS=2000000 -o "$into/zeros" "${small[@]}"
cc -DZEROS=1 -shared -o "$into/library" "${small[@]}"
# shellcheck disable=SC2016 # They are scripts.
texts '#!/usr/bin/env bash\ncd "$(dirname "$0")"\nexec tool \\\n tool\n' '#!/usr/bin/python3 -I\n' \
  'Package: a\nVersion: 1:2-3\nDepends: b (>= 1) | c:any, d\n\nPackage: e\nSource: a (1)\nProvides: b\nPre-Depends: a\n' \
  'deb [arch=amd64] http://a.test/debian stable main\n\nTypes: deb\nURIs: http://a.test\n http://b.test\nSuites: a\nComponents: main\n' \
  '[global]\nindex_url = https://a.test\n  https://b.test\n' 'registry=https://u:p@a.test/\n@b:registry = "http://b.test:81" ; c\n' \
  '[source.crates-io]\nreplace-with = "a"\n[source.a]\nregistry = "sparse+https://u:p@a.test/"\n[registries.b]\nindex = "ssh://b.test"\n' \
  'app:web\n@@\napp:x:7:8::/:/bin/sh\nweb:x:9:app\n' 'app\n@@\nweb:x:9:a,app\n'
if command -v dpkg-query >/dev/null; then keep <(dpkg-query -s bash base-files); fi

target texts integration/mcp/clients/src/format integration/mcp/files/src/image.rs
keep <(head -c 300 "$top/docs/images/console.png")
texts '{\n  "servers": {\n    "a": {"b": [1]}, // c\n    /* d */\n  },\n  "deny": ["a"]\n}\n' '{"servers": {"aio": 1}, "deny": []}' \
  'a = 1\r\n[servers.aio]\r\nb = """\r\nc"""\r\n[servers.d] # e\r\n[servers.aio.env]\r\nf = [1]' '[servers]\naio.a = {b = 1}\nc = 2\n' \
  '# A\n\n<!-- aio-mcp: begin -->\nb\n<!-- aio-mcp: end -->\nc\n' \
  '\xff\xd8\xff\xe0\0\x02\xff\xd9' 'GIF89a\0;' 'RIFF\x08\0\0\0WEBPVP8 '
