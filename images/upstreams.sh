# shellcheck shell=bash
# Asks the host's own apt, pip and npm where packages come from. A client that reports nothing keeps its default.

readonly DEBIAN_KEYRING=/usr/share/keyrings/debian-archive-keyring.gpg
readonly UPSTREAM_VARIABLES=(http_proxy https_proxy no_proxy HTTP_PROXY HTTPS_PROXY NO_PROXY
  PIP_INDEX_URL PIP_PROXY PIP_CERT SSL_CERT_FILE NPM_CONFIG_REGISTRY NPM_CONFIG_HTTPS_PROXY NPM_CONFIG_CAFILE)

# Usage: export_unless_set NAME COMMAND...
export_unless_set() {
  local name=$1 value
  [[ -z ${!name-} ]] || return 0
  value=$("${@:2}" 2>/dev/null) || return 0
  [[ -z $value || $value == null || $value == undefined ]] || export "$name=$value"
}

pip_setting() {
  python3 -m pip config list | sed -n -E "s/^(global|install)\.$1='(.*)'$/\2/p" | tail -n 1
}

# Moves the clients' settings into the environment, where they survive sudo and chroot.
export_upstreams() {
  export_unless_set PIP_INDEX_URL pip_setting index-url
  export_unless_set PIP_PROXY pip_setting proxy
  export_unless_set PIP_CERT pip_setting cert
  export_unless_set NPM_CONFIG_REGISTRY npm config get registry
  export_unless_set NPM_CONFIG_HTTPS_PROXY npm config get https-proxy
  export_unless_set NPM_CONFIG_CAFILE npm config get cafile
}

# Prints NAME=value for each setting that the clients inside the image need. uv has names of its own for pip's.
guest_upstream_environment() {
  local name
  for name in "${UPSTREAM_VARIABLES[@]}"; do
    [[ -z ${!name-} || $name == *CERT* || $name == *CAFILE ]] || echo "$name=${!name}"
  done
  [[ -z ${PIP_INDEX_URL-} ]] || echo "UV_DEFAULT_INDEX=$PIP_INDEX_URL"
  [[ -z ${PIP_PROXY-} ]] || echo "ALL_PROXY=$PIP_PROXY"
}

host_ca_bundle() {
  local bundle
  for bundle in /etc/ssl/certs/ca-certificates.crt "${SSL_CERT_FILE-}" "${PIP_CERT-}" "${NPM_CONFIG_CAFILE-}"; do
    [[ ! -f $bundle ]] || echo "$bundle"
  done | sort -u | xargs --no-run-if-empty --delimiter '\n' awk 1
}

# Proxies, timeouts, retries and the date checks that a snapshot mirror turns off, in apt.conf syntax.
host_apt_options() {
  apt-config dump --no-empty | grep -i -E '^Acquire::(https?::|Retries|Check-Date|Check-Valid-Until)' || true
}

# Usage: host_mirror LABEL. Prints nothing on a host that is not Debian.
host_mirror() {
  local uri
  # shellcheck disable=SC2016 # apt expands this.
  uri=$(apt-get indextargets --format '$(REPO_URI)' "Label: $1" 'Identifier: Packages' | sed -n 1p)
  # Debian's cloud images name a file that lists the mirrors.
  [[ $uri != mirror+file:* ]] || uri=$(uri=${uri#mirror+file:} && awk '/^http/ { print $1; exit }' "${uri%/}")
  [[ $uri != http* ]] || echo "$uri"
}

# Usage: host_apt_sources SUITE
host_apt_sources() {
  local archive security
  archive=$(host_mirror Debian)
  security=$(host_mirror Debian-Security)
  [[ -n $archive ]] || return 0
  echo "deb [signed-by=$DEBIAN_KEYRING] $archive $1 main"
  [[ -z $security ]] || echo "deb [signed-by=$DEBIAN_KEYRING] $security $1-security main"
}
