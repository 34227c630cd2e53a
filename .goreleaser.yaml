# `make dist` runs this, after it has put the agents and the completions in out/.
version: 2
project_name: nodekiln
dist: out/dist

# The version is the one in the source, so that `go install` gives the same.
snapshot:
  version_template: "{{ .Env.VERSION }}"

builds:
  - main: ./cmd/nodekiln
    targets: [linux_amd64, linux_arm64, darwin_amd64, darwin_arm64]
    ldflags: [-s -w]
    mod_timestamp: "{{ .CommitTimestamp }}"

archives:
  - wrap_in_directory: true
    files:
      - {src: out/nodekiln-agent-*, dst: ., strip_parent: true}
      - {src: out/completions/*, dst: completions, strip_parent: true}
      - LICENSE
      - README.md
      - docs

nfpms:
  - formats: [deb]
    file_name_template: "{{ .ConventionalFileName }}"
    description: Bakes Kubernetes node images, and patches their runtime in place
    maintainer: The nodekiln authors
    homepage: https://github.com/nodekiln/nodekiln
    license: Apache-2.0
    section: admin
    # nodekiln looks for its agents beside itself, and they do not belong on a builder's PATH.
    bindir: /usr/lib/nodekiln
    contents:
      - {src: ../lib/nodekiln/nodekiln, dst: /usr/bin/nodekiln, type: symlink}
      - {src: out/nodekiln-agent-*, dst: /usr/lib/nodekiln/}
      - {src: out/completions/bash, dst: /usr/share/bash-completion/completions/nodekiln}
      - {src: out/completions/zsh, dst: /usr/share/zsh/vendor-completions/_nodekiln}
      - {src: out/completions/fish, dst: /usr/share/fish/vendor_completions.d/nodekiln.fish}
      - {src: LICENSE, dst: /usr/share/doc/nodekiln/copyright}
      - {src: docs/*, dst: /usr/share/doc/nodekiln/}
    dependencies: [ca-certificates, debian-archive-keyring, dosfstools, e2fsprogs, mmdebstrap, mount, mtools, uidmap, qemu-utils, qemu-system-x86, ovmf]
    suggests: [qemu-system-arm, qemu-efi-aarch64, qemu-user-static, ubuntu-keyring]

checksum:
  disable: true

# Otherwise it asks for a git remote.
release:
  disable: true
