#!/usr/bin/env bash
# Prints the krew manifest of archives from hack/archive.sh, as files of the release vVERSION of a GitHub repository:
#
#   hack/krew.sh VERSION REPOSITORY_URL ARCHIVE...
set -euo pipefail
version=$1 url=$2
shift 2

die() {
  echo "hack/krew.sh: $*" >&2
  exit 1
}

[[ $url =~ ^https?://[A-Za-z0-9._:/-]+$ ]] || die "not the URL of a repository: $url"
[[ $# -gt 0 ]] || die "name at least one archive"

cat <<EOT
apiVersion: krew.googlecontainertools.github.com/v1alpha2
kind: Plugin
metadata:
  name: drift
spec:
  version: v$version
  homepage: $url
  shortDescription: Find and explain drifted nodes
  description: |
    Shows which nodes no longer match what you asked for, field by field, and
    which nodes an edit of a Karpenter NodePool or NodeClass would disturb.
    With the nodedrift controller, it also follows and steers their replacement.
  caveats: |
    Messages call this command nodedrift. To have it under that name too:
      ln -s kubectl-drift "\${KREW_ROOT:-\$HOME/.krew}/bin/nodedrift"
    To have kubectl complete this plugin's commands and your nodes' names:
      ln -s kubectl-drift "\${KREW_ROOT:-\$HOME/.krew}/bin/kubectl_complete-drift"
  platforms:
EOT
for archive in "$@"; do
  name=$(basename "$archive" .tar.gz)
  [[ $name =~ ^nodedrift-"$version"-([a-z]+)-([a-z0-9]+)$ ]] || die "$archive is not named nodedrift-$version-OS-ARCH.tar.gz"
  sum=$(sha256sum <"$archive")
  cat <<EOT
    - selector:
        matchLabels: {os: ${BASH_REMATCH[1]}, arch: ${BASH_REMATCH[2]}}
      uri: $url/releases/download/v$version/$name.tar.gz
      sha256: "${sum%% *}"
      bin: nodedrift
      files:
        - {from: $name/nodedrift, to: .}
        - {from: $name/LICENSE, to: .}
EOT
done
