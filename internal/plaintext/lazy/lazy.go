// Package lazy compiles a regular expression at its first use. A command needs few of the hundreds that there are,
// and compiling them all would double the time in which it starts.
package lazy

import (
	"regexp"
	"sync"
)

// Pattern returns its expression, compiled.
type Pattern func() *regexp.Regexp

var declared []Pattern

// Regexp is for variables of a package, with an expression that is known to be valid.
func Regexp(expression string) Pattern { return Built(func() string { return expression }) }

// Built is Regexp for an expression that takes time to put together.
func Built(expression func() string) Pattern {
	pattern := sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(expression()) })
	declared = append(declared, pattern)
	return pattern
}

// Declared returns the patterns of all packages, so that a test can compile them.
func Declared() []Pattern { return declared }
