version: "2"
run:
  timeout: 15m
  build-tags: [alertmanager, browser, soak]
linters:
  default: standard
  enable: [bodyclose, copyloopvar, errorlint, gocyclo, misspell, nolintlint, unconvert, usestdlibvars]
  settings:
    gocyclo:
      min-complexity: 18
    nolintlint:
      require-explanation: true
      require-specific: true
  exclusions:
    presets: [std-error-handling]
formatters:
  enable: [gofmt]
issues:
  max-issues-per-linter: 0
  max-same-issues: 0
