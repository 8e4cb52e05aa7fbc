package dwarf

import (
	"fmt"

	"github.com/stackyard/stackyard/internal/binary/bytesio"
)

// role is what an abbreviation's entries mean to an outline. Most mean nothing.
type role uint8

const (
	// isScope marks a namespace, type or function with children, to which it lends its name.
	isScope role = 1 << iota
	// isPlaced marks a function with code, an inlined call, or a variable that may have a fixed address.
	isPlaced
	isParameter
)

func (a *abbrev) findRole() (r role) {
	switch a.tag {
	case TagNamespace, TagClassType, TagStructureType, TagUnionType, TagSubprogram:
		if a.hasChildren {
			r = isScope
		}
		if a.tag == TagSubprogram && a.kept&(1<<AttrLowPC|1<<AttrRanges) != 0 {
			r |= isPlaced
		}
	case TagInlinedSubroutine:
		r = isPlaced
	case TagFormalParameter:
		r = isParameter
	case TagVariable:
		for _, spec := range a.specs {
			// A location of fixed size is the offset of a list, and so that of a local variable.
			if spec.attr == AttrLocation && spec.size == variableSize {
				r = isPlaced
			}
		}
	}
	return r
}

// Node is an entry of an outline.
type Node struct {
	// The entry is at Start, and its descendants lie before End.
	Start, End InfoOffset
	Tag        Tag
	// HasParameters says that one of its children is a formal parameter.
	HasParameters bool

	role role
	// parent is the index of the nearest node around it, or noNode, and outerDepth is the depth of that one's children.
	parent, outerDepth int32
}

const noNode = -1

// IsPlaced reports whether the entry may have addresses. Any other is only a scope.
func (n *Node) IsPlaced() bool { return n.role&isPlaced != 0 }

type outline struct {
	nodes []Node
	err   error
}

// Outline returns, in order, the unit's scopes and the entries that may have addresses. It is valid until Release.
// With an error, it has those before the damage.
//
// Most of C++'s entries describe types, and passing them takes longer than all else in a unit. This does it once.
func (u *Unit) Outline() ([]Node, error) {
	u.open()
	if u.outline == nil {
		u.outline = &outline{err: errTooMuchWork}
		if u.data.spend(int(u.end - u.root)) {
			u.outline.nodes, u.outline.err = u.walk(u.data.spareNodes)
			u.data.spareNodes = nil
		}
	}
	return u.outline.nodes, u.outline.err
}

// walk appends the unit's nodes. It does without a Cursor, so that its position stays in a register.
func (u *Unit) walk(nodes []Node) ([]Node, error) {
	data := u.data.info[:u.end]
	var known []abbrev
	// open is the innermost node whose children are being read, which lie at childDepth.
	open, childDepth, depth := int32(noNode), int32(0), int32(0)
	for at := int(u.root); at < len(data); {
		start := at
		code := uint64(data[at])
		at++
		var a *abbrev
		if code-1 < min(uint64(len(known)), 0x7f) {
			a = &known[code-1]
		} else if code != 0 {
			r := bytesio.At(data, uint64(start))
			code = r.ULEB()
			at = r.Pos
			if code != 0 {
				a = u.abbrev(code)
				known = u.abbrevs.dense
			}
			if r.Failed || code != 0 && a == nil {
				return nodes, u.damageAt(InfoOffset(start))
			}
		}
		if a == nil { // the end of a list of children
			if depth == childDepth && open != noNode {
				nodes[open].End = InfoOffset(at)
				childDepth, open = nodes[open].outerDepth, nodes[open].parent
			}
			depth--
			continue
		}
		if len(a.steps) > 0 {
			at = u.skipSteps(a, data, at)
		}
		at += int(a.tail)
		if at > len(data) {
			return nodes, u.damageAt(InfoOffset(start))
		}
		switch a.role {
		case 0:
		case isParameter:
			if open != noNode && depth == childDepth {
				nodes[open].HasParameters = true
			}
		default:
			nodes = append(nodes, Node{
				Start: InfoOffset(start), End: InfoOffset(at), Tag: a.tag, role: a.role, parent: open, outerDepth: childDepth,
			})
			if a.hasChildren {
				open, childDepth = int32(len(nodes)-1), depth+1
				nodes[open].End = u.end
			}
		}
		if a.hasChildren {
			depth++
		}
	}
	return nodes, nil
}

// skipSteps returns where an entry's last value of variable size ends, which is past the data if it is damaged.
func (u *Unit) skipSteps(a *abbrev, data []byte, at int) int {
	r := bytesio.Reader{Data: data, Pos: at}
	for _, step := range a.steps {
		r.Skip(uint64(step.fixed))
		if step.form == formExprloc {
			r.Skip(r.ULEB())
		} else {
			u.read(&r, step.form)
		}
	}
	if r.Failed {
		return len(data) + 1
	}
	return r.Pos
}

func (u *Unit) damageAt(offset InfoOffset) error {
	if u.data.budget < 0 {
		return errTooMuchWork
	}
	return fmt.Errorf("entry at %#x is %w", offset, errMalformed)
}
