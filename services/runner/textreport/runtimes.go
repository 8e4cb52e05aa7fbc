package textreport

import (
	"maps"
	"slices"
)

// runtimeMarks has, by the tool of a report, a string that the runtime which prints such reports has among its constants.
var runtimeMarks = map[string]string{
	"Go":     "GOTRACEBACK",
	"Rust":   "RUST_BACKTRACE",
	rustHook: "RUST_BACKTRACE",
	python:   "PYTHONHOME",
	jvm:      "JAVA_TOOL_OPTIONS",
	node:     "NODE_OPTIONS",
}

// RuntimeMark returns a string that a program must contain to have printed the report, or "".
func (r *Report) RuntimeMark() string { return runtimeMarks[r.Tool] }

// RuntimeMarks returns each string that RuntimeMark can.
func RuntimeMarks() []string { return slices.Compact(slices.Sorted(maps.Values(runtimeMarks))) }
