version: "2"
run:
  build-tags: [lab]
  timeout: 20m
linters:
  default: standard
  enable:
    - bodyclose
    - copyloopvar
    - depguard
    - errorlint
    - gocritic
    - lll
    - misspell
    - nilerr
    - noctx
    - nolintlint
    - revive
    - unconvert
    - unparam
    - usestdlibvars
  settings:
    depguard:
      # The import table of CONTRIBUTING.md. Each allow list opens what its deny closes.
      # A list names only packages whose own lists are no wider, so no package is reached through another.
      rules:
        api:
          list-mode: lax
          files: ["${base-path}/api/**"]
          allow: [github.com/nodekiln/nodekiln/api]
          deny: &ours
            - pkg: github.com/nodekiln/nodekiln
              desc: see the import table in CONTRIBUTING.md
        units-and-distros:
          list-mode: lax
          files: ["${base-path}/units/**", "${base-path}/distros/**"]
          allow: [github.com/nodekiln/nodekiln/api, github.com/nodekiln/nodekiln/units]
          deny: *ours
        # The controller links these groups of internal/, so they know nothing of distros and units.
        internal-for-the-controller:
          list-mode: lax
          files:
            - "${base-path}/internal/**"
            - "!${base-path}/internal/node/**"
            - "!${base-path}/internal/artifact/mirror/**"
            - "!${base-path}/internal/userdata/**"
          allow:
            - github.com/nodekiln/nodekiln/api
            - github.com/nodekiln/nodekiln/internal/artifact/fetch
            - github.com/nodekiln/nodekiln/internal/checks
            - github.com/nodekiln/nodekiln/internal/cloud
            - github.com/nodekiln/nodekiln/internal/cluster
            - github.com/nodekiln/nodekiln/internal/command
            - github.com/nodekiln/nodekiln/internal/deb
            - github.com/nodekiln/nodekiln/internal/inventory
            - github.com/nodekiln/nodekiln/internal/retry
            - github.com/nodekiln/nodekiln/internal/rollout
            - github.com/nodekiln/nodekiln/internal/settings
            - github.com/nodekiln/nodekiln/internal/version
          deny: *ours
        internal:
          list-mode: lax
          files: ["${base-path}/internal/**"]
          allow:
            - github.com/nodekiln/nodekiln/api
            - github.com/nodekiln/nodekiln/distros
            - github.com/nodekiln/nodekiln/internal
            - github.com/nodekiln/nodekiln/units
          deny: *ours
        imagebuild:
          list-mode: lax
          files: ["${base-path}/imagebuild/**", "!$test"]
          allow:
            - github.com/nodekiln/nodekiln/api
            - github.com/nodekiln/nodekiln/distros
            - github.com/nodekiln/nodekiln/imagebuild
            - github.com/nodekiln/nodekiln/internal
            - github.com/nodekiln/nodekiln/units
          deny: *ours
        agent:
          list-mode: lax
          files: ["${base-path}/agent/**", "!$test", "!${base-path}/agent/internal/fakenode/**"]
          allow:
            - github.com/nodekiln/nodekiln/agent
            - github.com/nodekiln/nodekiln/api
            - github.com/nodekiln/nodekiln/distros
            - github.com/nodekiln/nodekiln/internal
            - github.com/nodekiln/nodekiln/units
          deny: *ours
        agent-stays-small:
          list-mode: lax
          files: ["${base-path}/agent/**", "!$test", "!${base-path}/agent/internal/fakenode/**"]
          deny:
            - pkg: sigs.k8s.io/controller-runtime
              desc: use agent/internal/system/kube
            - pkg: k8s.io/client-go/kubernetes
              desc: use agent/internal/system/kube
            - pkg: github.com/nodekiln/nodekiln/agent/internal/fakenode
              desc: it is for tests
        controller:
          list-mode: lax
          files: ["${base-path}/controller/**", "!$test", "!${base-path}/controller/internal/identity/identitytest/**"]
          allow:
            - github.com/nodekiln/nodekiln/api
            - github.com/nodekiln/nodekiln/controller
            - github.com/nodekiln/nodekiln/internal/artifact/fetch
            - github.com/nodekiln/nodekiln/internal/checks
            - github.com/nodekiln/nodekiln/internal/cloud
            - github.com/nodekiln/nodekiln/internal/cluster
            - github.com/nodekiln/nodekiln/internal/command
            - github.com/nodekiln/nodekiln/internal/deb
            - github.com/nodekiln/nodekiln/internal/inventory
            - github.com/nodekiln/nodekiln/internal/retry
            - github.com/nodekiln/nodekiln/internal/rollout
            - github.com/nodekiln/nodekiln/internal/settings
            - github.com/nodekiln/nodekiln/internal/version
          deny: *ours
        cli:
          list-mode: lax
          files: ["${base-path}/cli/**", "!$test"]
          deny:
            - pkg: github.com/nodekiln/nodekiln/test
    lll:
      line-length: 140
      tab-width: 4
    misspell:
      ignore-rules: [cancelled]
  exclusions:
    # Close of what was only read, and printing to a terminal or a buffer.
    presets: [std-error-handling]
    rules:
      # controller-gen reads each marker from one line.
      - linters: [lll]
        source: '// \+kubebuilder:'
formatters:
  enable: [gofmt, goimports]
  settings:
    goimports:
      local-prefixes: [github.com/nodekiln/nodekiln]
issues:
  max-issues-per-linter: 0
  max-same-issues: 0
