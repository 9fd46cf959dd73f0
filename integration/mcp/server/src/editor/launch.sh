# shellcheck shell=sh disable=SC2154
# Starts code-server, which is "$program", with its state in "$1". Its standard input is a socket, to which it says its port.

state=$1
shift
root=$(readlink -f "$program")
root=${root%/*/*}
# The layouts of conda and aio-pkg, of the standalone release and npm, and of the .deb and the .rpm.
for app in "$root/share/code-server" "$root" "${root%/*}" "$root/lib/code-server"; do
  [ -f "$app/out/node/entry.js" ] && break
done
for node in "$app/lib/node" "$root/bin/node" "$(command -v node)"; do
  [ -x "$node" ] && break
done
if [ -f "$app/out/node/entry.js" ] && [ -x "$node" ]; then
  set -- "$node" "$app/out/node/entry.js" "$@"
else
  set -- "$program" "$@"
fi

set -e
own=$state/extensions/aio-sandbox.bridge
rm -rf "$state/data/logs" "$state/extensions/extensions.json" "$state/code-server"
mkdir -p "$own" "$state/data/User"
for file in $AIO_FILES; do
  eval "printf %s \"\$AIO_FILE_${file%.*}\"" >"$own/$file"
  unset "AIO_FILE_${file%.*}"
done
[ -e "$state/data/User/settings.json" ] || mv "$own/settings.json" "$state/data/User"
# The server keeps unsaved text. VS Code's own copies would bring older text back, so their folder is a file.
: >"$state/data/User/Backups"
for extension in "$app"/extensions/*/ "${XDG_DATA_HOME:-$HOME/.local/share}"/code-server/extensions/*/; do
  if [ -f "$extension/package.json" ]; then ln -sf "${extension%/}" "$state/extensions" || :; fi
done

password=$AIO_PASSWORD
unset AIO_FILES AIO_PASSWORD PORT PASSWORD HASHED_PASSWORD CODE_SERVER_HOST CODE_SERVER_COOKIE_SUFFIX LOG_LEVEL NODE_OPTIONS
export XDG_DATA_HOME="$state" EXTENSIONS_GALLERY='{}' GIT_OPTIONAL_LOCKS=0
# The password is in no file, argument or variable.
exec "$@" --config /dev/fd/3 --user-data-dir "$state/data" --extensions-dir "$state/extensions" >&0 </dev/null 3<<END
auth: password
hashed-password: "$password"
END
