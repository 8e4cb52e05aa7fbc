version: "2"
linters:
  default: standard
  enable: [bodyclose, copyloopvar, errorlint, gocritic, nilnesserr, revive, unconvert, unparam, usetesting, wastedassign]
  settings:
    errcheck:
      exclude-functions:
        # Closing what was only read loses nothing. Writers go through internal/atomicfile.
        - (*os.File).Close
        - (io.Closer).Close
        - (*github.com/cockroachdb/pebble/v2.Snapshot).Close
        - os.Remove
        - os.RemoveAll
        # Used on stderr and on buffers only.
        - fmt.Fprint
        - fmt.Fprintf
        - fmt.Fprintln
formatters:
  enable: [gofmt]
issues:
  max-issues-per-linter: 0
  max-same-issues: 0
