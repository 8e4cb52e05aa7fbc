// Package fact compares what two records say of one thing, where the zero value means that a record does not say.
//
// Start with Agree.
package fact

// Agree reports whether both are known, and the same.
func Agree[T comparable](a, b T) bool {
	var unknown T
	return a != unknown && a == b
}

// Differ reports whether both are known, and not the same.
func Differ[T comparable](a, b T) bool {
	var unknown T
	return a != unknown && b != unknown && a != b
}
