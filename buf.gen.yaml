version: v2
plugins:
  - local: .tools/bin/protoc-gen-go
    out: .
    opt: paths=source_relative
