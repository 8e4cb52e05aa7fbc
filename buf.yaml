version: v2
modules:
  - path: .
    includes: [pkg, internal, services]
lint:
  use: [STANDARD]
  # Each schema lies in the Go package that it generates.
  except: [PACKAGE_DIRECTORY_MATCH]
breaking:
  use: [FILE]
