#!/usr/bin/env bash
# Packs a Linux binary as an OCI image archive, with no daemon and no registry:
#
#   hack/image.sh BINARY VERSION ARCHIVE
#
# The image holds the binary, the libraries that it is linked to, and CA roots. The time zone
# database is compiled into the binary.
set -euo pipefail
umask 022
binary=$1 version=$2 archive=$3

work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
root=$work/root layout=$work/layout
mkdir -p "$root/etc/ssl/certs" "$layout/blobs/sha256" "$(dirname "$archive")"

install -D "$binary" "$root/usr/local/bin/nodedrift"
ldd "$binary" | grep -o '/[^ ]*' | while read -r library; do
  install -D "$library" "$root$library"
done
echo 'nonroot:x:65532:65532::/:/sbin/nologin' >"$root/etc/passwd"
echo 'nonroot:x:65532:' >"$root/etc/group"

# Mozilla's set where we can have it alone, so that this machine's private roots stay here.
if [[ -n ${CA_BUNDLE:-} ]]; then
  roots=("$CA_BUNDLE")
elif [[ -d /usr/share/ca-certificates/mozilla ]]; then
  roots=(/usr/share/ca-certificates/mozilla/*.crt)
else
  echo "hack/image.sh: set CA_BUNDLE to a PEM file of the roots that the image should trust" >&2
  exit 1
fi
cat "${roots[@]}" >"$root/etc/ssl/certs/ca-certificates.crt"

pack() {
  tar --sort=name --mtime=@0 --owner=0 --group=0 --numeric-owner -C "$1" -cf "$2" .
}

digest() {
  sha256sum "$1" | cut -d' ' -f1
}

# Stores a file as a blob, and prints the fields of its descriptor.
blob() {
  cp "$1" "$layout/blobs/sha256/$(digest "$1")"
  printf '"mediaType":"application/vnd.oci.image.%s","digest":"sha256:%s","size":%d' "$2" "$(digest "$1")" "$(wc -c <"$1")"
}

pack "$root" "$work/layer.tar"
gzip -9nk "$work/layer.tar"
cat >"$work/config" <<EOF
{"architecture":"$(uname -m | sed 's/x86_64/amd64/; s/aarch64/arm64/')","os":"linux",
 "config":{"User":"65532:65532","Entrypoint":["/usr/local/bin/nodedrift"],"Cmd":["controller"],
  "Labels":{"org.opencontainers.image.version":"$version","org.opencontainers.image.licenses":"Apache-2.0"}},
 "rootfs":{"type":"layers","diff_ids":["sha256:$(digest "$work/layer.tar")"]},"history":[{"created_by":"hack/image.sh"}]}
EOF
cat >"$work/manifest" <<EOF
{"schemaVersion":2,"mediaType":"application/vnd.oci.image.manifest.v1+json",
 "config":{$(blob "$work/config" config.v1+json)},"layers":[{$(blob "$work/layer.tar.gz" layer.v1.tar+gzip)}]}
EOF
cat >"$layout/index.json" <<EOF
{"schemaVersion":2,"manifests":[{$(blob "$work/manifest" manifest.v1+json),"annotations":{"org.opencontainers.image.ref.name":"$version"}}]}
EOF
echo '{"imageLayoutVersion":"1.0.0"}' >"$layout/oci-layout"
pack "$layout" "$archive"
echo "$archive"
