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
      # The import table of docs/architecture.md. Each allow list opens what its deny closes.
      rules:
        api:
          list-mode: lax
          files: ["${base-path}/api/**"]
          allow: [github.com/nodekiln/nodekiln/api]
          deny: &ours
            - pkg: github.com/nodekiln/nodekiln
              desc: see the import table in docs/architecture.md
        units:
          list-mode: lax
          files: ["${base-path}/units/**"]
          deny: *ours
        distros:
          list-mode: lax
          files: ["${base-path}/distros/**"]
          allow: [github.com/nodekiln/nodekiln/api, github.com/nodekiln/nodekiln/units]
          deny: *ours
        imagebuild:
          list-mode: lax
          files: ["${base-path}/imagebuild/**"]
          deny:
            - pkg: github.com/nodekiln/nodekiln/agent
            - pkg: github.com/nodekiln/nodekiln/controller
            - pkg: github.com/nodekiln/nodekiln/internal/cli
        agent:
          list-mode: lax
          files: ["${base-path}/agent/**"]
          deny:
            - pkg: github.com/nodekiln/nodekiln/imagebuild
            - pkg: github.com/nodekiln/nodekiln/controller
            - pkg: github.com/nodekiln/nodekiln/internal/cli
            - pkg: sigs.k8s.io/controller-runtime
              desc: the agent stays small
            - pkg: k8s.io/client-go/kubernetes
              desc: the agent stays small; use agent/internal/kube
        controller:
          list-mode: lax
          files: ["${base-path}/controller/**"]
          deny:
            - pkg: github.com/nodekiln/nodekiln/agent
            - pkg: github.com/nodekiln/nodekiln/imagebuild
            - pkg: github.com/nodekiln/nodekiln/distros
            - pkg: github.com/nodekiln/nodekiln/units
            - pkg: github.com/nodekiln/nodekiln/internal/cli
    misspell:
      ignore-rules: [cancelled]
  exclusions:
    # Close of what was only read, and printing to a terminal or a buffer.
    presets: [std-error-handling]
formatters:
  enable: [gofmt, goimports]
  settings:
    goimports:
      local-prefixes: [github.com/nodekiln/nodekiln]
issues:
  max-issues-per-linter: 0
  max-same-issues: 0
