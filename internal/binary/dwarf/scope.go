package dwarf

import "sort"

// DW_LANG_* of the languages whose names have no scopes.
var flatLanguages = map[Language]bool{
	0x01: true, 0x02: true, 0x0c: true, 0x1d: true, 0x2c: true, // C89, C, C99, C11, C17
	0x16: true, 0x8001: true, // Go, assembly
}

// HasScopes reports whether the language's names have namespaces and classes around them.
func (l Language) HasScopes() bool { return !flatLanguages[l] }

// Parent returns the innermost namespace, type or function around an entry.
// Entries have no link to their parent, so the first call walks the unit.
func (r Ref) Parent() (Ref, bool) {
	u := r.Unit
	u.open()
	if !u.language.HasScopes() {
		return Ref{}, false
	}
	nodes, _ := u.Outline() // indexing reports damage
	i := int32(sort.Search(len(nodes), func(i int) bool { return nodes[i].Start >= r.Offset })) - 1
	for i != noNode && (nodes[i].End <= r.Offset || nodes[i].role&isScope == 0) {
		i = nodes[i].parent
	}
	if i == noNode {
		return Ref{}, false
	}
	return Ref{u, nodes[i].Start}, true
}
