package debuginfo

import (
	"fmt"
	"strings"

	"github.com/stackyard/stackyard/internal/binary/dwarf"
	"github.com/stackyard/stackyard/internal/plaintext/lazy"
)

// reach is an address as the source would have it: so far into a variable, or into what a pointer points to.
type reach struct {
	// dataType is that of the object.
	dataType
	// Either text spells the object, or pointer the pointer to it.
	text, pointer string
	// isReference says that the pointer is written as the object is. isSmart says that it is the library's.
	isReference, isSmart bool
	// isElements says that pointer spells a vector, whose elements these are.
	isElements bool
	at         offset
	// index is set if a number that is not constant has been added, too.
	index    *index
	language dwarf.Language
}

// closure is gcc's name for a lambda's captures, whose fields are their own names after two underscores.
const closure = "__closure"

func through(text string, pointer dataType, language dwarf.Language) reach {
	return reach{dataType: pointer.target(), pointer: text, isReference: pointer.isReference(), language: language}
}

func moved(all []reach, by offset) []reach {
	for i := range all {
		all[i].at += by
	}
	return all
}

// load returns what the pointer at this address points to, if there is one.
func (r reach) load() []reach {
	leaf, found := r.leaf()
	if !found || !leaf.isPointer() || leaf.at != 0 || leaf.index != nil || leaf.isHidden && !leaf.isSmart && !leaf.isVectorStart {
		return nil
	}
	next := through(leaf.spelling(), leaf.dataType, r.language)
	next.isSmart = leaf.isSmart
	next.isElements = leaf.isVectorStart
	return []reach{next}
}

// path is the way from an object down to one of its parts.
type path struct {
	reach
	// field is the first that has been passed.
	field string
	// isHidden says that it has gone on into what the source does not show, and text has stopped before that.
	isHidden, isVirtualTable, inVector, isVectorStart bool
	isBitField                                        bool
}

// leaf goes down to the number or pointer that lies at the address.
func (r reach) leaf() (p path, found bool) {
	p.reach = r
	p.isSmart = false
	if p.pointer != "" && !p.passPointer() {
		return p, false
	}
	for range maxDepth {
		p.dataType = p.underlying()
		switch {
		case p.isStruct():
			found = p.enterMember()
		case p.is(dwarf.TagArrayType):
			p.dataType = p.element()
			found = p.enterElement(p.spelling())
		default:
			return p, p.e != nil
		}
		if !found {
			break
		}
	}
	return p, false
}

// passPointer takes what is pointed to for an array, if the address is beyond one object or has an index that steps over them.
func (p *path) passPointer() bool {
	size := p.size()
	isElement := p.isElements || p.index != nil && (p.index.scale == size || !p.underlying().isStruct())
	switch {
	case size == 0 || p.at < 0:
		return false
	case isElement, p.at >= size && !p.underlying().isStruct():
		return !p.isReference && p.enterElement(p.pointer)
	}
	return p.at < size
}

func (p *path) enterElement(array string) bool {
	size := p.size()
	if size == 0 {
		return false
	}
	subscript := fmt.Sprint(p.at / size)
	if p.index != nil {
		subscript = "…"
		if p.index.name != "" && p.index.scale == size && p.at < size {
			subscript = p.index.name
		} else if p.index.scale%size != 0 || p.index.scale == 0 && size != pointerSize {
			return false // so it is not known where in an element the address is
		}
	}
	if !p.isHidden {
		p.text, p.pointer = parenthesized(array)+"["+subscript+"]", ""
	}
	p.at %= size
	p.index = nil
	return true
}

var smartPointer = lazy.Regexp(`^(unique_ptr|shared_ptr|__shared_ptr|__shared_ptr_access)<`)

// enterMember fails for a union, unless only one of its members lies there.
func (p *path) enterMember() bool {
	var holders []member
	for _, m := range p.members() {
		size := m.size()
		if m.bits > 0 {
			size = offset(m.shift+m.bits+7) / 8
		}
		if m.at <= p.at && p.at < m.at+size && !m.isEmpty(0) {
			holders = append(holders, m)
		}
	}
	if len(holders) != 1 {
		return false
	}
	m := holders[0]
	if smartPointer().MatchString(p.ownName()) && !p.isHidden {
		p.text, p.pointer = p.spelling(), ""
		p.isSmart, p.isHidden = true, true
	}
	// Only a vector that the source names, and none within another of the library's classes.
	p.inVector = p.inVector || !p.isHidden && strings.HasPrefix(p.ownName(), "vector<")
	p.isVectorStart = p.inVector && m.name == "_M_start"
	p.isBitField = m.bits > 0
	p.addField(m.name)
	p.isSmart = p.isSmart && !strings.Contains(m.name, "refcount") && !strings.Contains(m.name, "cntrl")
	p.dataType, p.at = m.dataType, p.at-m.at
	return true
}

// isEmpty tells a class that has no data, and so shares its place with another member.
func (t dataType) isEmpty(depth int) bool {
	t = t.underlying()
	if !t.isStruct() || t.size() > 1 || depth > maxSpelled {
		return false
	}
	for _, m := range t.members() {
		if !m.isEmpty(depth + 1) {
			return false
		}
	}
	return true
}

// reserved matches the names that belong to the compiler and its library.
var reserved = lazy.Regexp(`^_[_A-Z]`)

func (p *path) addField(name string) {
	isCapture := p.pointer == closure || p.pointer == "this" && p.ownName() == "" && p.language.HasScopes()
	switch {
	case name == "", p.isHidden:
		return
	case isCapture:
		p.text = strings.TrimPrefix(name, "__")
	case isVirtualTable(name), reserved().MatchString(name):
		p.isHidden, p.isVirtualTable = true, isVirtualTable(name) && p.field == ""
		return
	case p.pointer == "":
		p.text = parenthesized(p.text) + "." + name
	case p.isReference, p.language == dwarf.LanguageGo, p.language == dwarf.LanguageRust:
		p.text = parenthesized(p.pointer) + "." + name
	default:
		p.text = parenthesized(p.pointer) + "->" + name
	}
	p.pointer = ""
	if p.field == "" {
		p.field = name
	}
}

// spelling returns that of the object.
func (r reach) spelling() string {
	switch {
	case r.pointer == "":
		return r.text
	case r.isReference:
		return r.pointer
	}
	return "*" + r.pointer
}

func parenthesized(expression string) string {
	if strings.HasPrefix(expression, "*") {
		return "(" + expression + ")"
	}
	return expression
}
