version: "2"

linters:
  default: standard
  enable:
    - bodyclose
    - errorlint
    - gocritic
    - misspell
    - noctx
    - nolintlint
    - revive
    - unconvert
    - unparam
  settings:
    nolintlint:
      require-explanation: true
      require-specific: true
  exclusions:
    presets:
      # Close, Flush, Remove and printing, whose errors leave nothing to do.
      - std-error-handling
    rules:
      # These tests stand outside the package to keep the simulator to its API.
      - path: ^admission/[a-z_]+_test\.go$
        text: dot.imports

formatters:
  enable:
    - gofmt

issues:
  max-issues-per-linter: 0
  max-same-issues: 0
