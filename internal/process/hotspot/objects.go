package hotspot

import (
	"math/bits"

	"github.com/stackyard/stackyard/internal/binary/addr"
	"github.com/stackyard/stackyard/internal/process/language"
)

// objectLayout is how the JVM's objects refer to each other and to their classes, and how a class lists its fields.
type objectLayout struct {
	references, classes compression
	// isCompact says that an object's first word has its class in the upper bits.
	isCompact bool
	// isColoured says that a reference has the bits of the generational ZGC below its address.
	isColoured                 bool
	class, super, pool, fields offset
}

// compression turns a number of 32 bits into an address.
type compression struct {
	isOn  bool
	base  addr.Runtime
	shift int
}

func (c compression) expand(narrow uint32) addr.Runtime {
	if narrow == 0 {
		return 0
	}
	return c.base + addr.Runtime(narrow)<<(c.shift&63)
}

func (w *walk) readObjectLayout(t *tables) objectLayout {
	compressionOf := func(flag, owner, before25 string) compression {
		static := func(field string) addr.Runtime {
			return max(t.statics[owner+"."+field], t.statics[owner+"."+before25+"."+field])
		}
		return compression{isOn: w.isFlagSet(t, flag), base: w.Pointer(static("_base"), 0), shift: w.Int32(static("_shift"), 0)}
	}
	return objectLayout{
		references: compressionOf("UseCompressedOops", "CompressedOops", "_narrow_oop"),
		classes:    compressionOf("UseCompressedClassPointers", "CompressedKlassPointers", "_narrow_klass"),
		isCompact:  w.isFlagSet(t, "UseCompactObjectHeaders"),
		isColoured: w.isFlagSet(t, "UseZGC") && (w.vm.version >= 25 || w.isFlagSet(t, "ZGenerational")),
		class:      t.of("oopDesc._metadata._klass"),
		super:      t.of("Klass._super"),
		pool:       t.of("InstanceKlass._constants"),
		fields:     t.of("InstanceKlass._fields", "InstanceKlass._fieldinfo_stream"),
	}
}

// isFlagSet is false for one that this version lacks.
func (w *walk) isFlagSet(t *tables, name string) bool {
	flag := w.Pointer(t.statics["JVMFlag.flags"], 0)
	for range min(w.Int32(t.statics["JVMFlag.numFlags"], 0), maxEntries) {
		if text := w.Pointer(flag, t.of("JVMFlag._name")); text != 0 && w.Text(text, len(name)+1) == name {
			return w.Byte(w.Pointer(flag, t.of("JVMFlag._addr")), 0) != 0
		}
		flag = language.Plus(flag, t.of("JVMFlag"))
	}
	return false
}

func (w *walk) classOf(l *objectLayout, object addr.Runtime) addr.Runtime {
	const compactShift = 42
	switch {
	case l.isCompact:
		return l.classes.expand(uint32(w.Word(object, 0) >> compactShift))
	case l.classes.isOn:
		return l.classes.expand(uint32(w.Int32(object, l.class)))
	}
	return w.Pointer(object, l.class)
}

// maxSuperclasses bounds a chain that damage can make a ring.
const maxSuperclasses = 64

// reference reads a field that a certain class declares. It returns 0 for an object of another class.
func (w *walk) reference(l *objectLayout, object addr.Runtime, declarer, field string) addr.Runtime {
	if object == 0 {
		return 0
	}
	class := w.classOf(l, object)
	for i := 0; w.readSymbol(w.Pointer(class, w.vm.method.className)) != declarer; i++ {
		class = w.Pointer(class, l.super)
		if class == 0 || i == maxSuperclasses || w.IsUnsound {
			return 0
		}
	}
	at, found := w.fieldOffset(l, class, field)
	switch {
	case !found:
		return 0
	case l.references.isOn:
		return l.references.expand(uint32(w.Int32(object, at)))
	}
	return l.uncoloured(w.Pointer(object, at))
}

// uncoloured returns the address in a reference of 64 bits. It begins above the one bit of four that is set.
func (l *objectLayout) uncoloured(reference addr.Runtime) addr.Runtime {
	const firstOfFour = 12
	if !l.isColoured {
		return reference
	}
	return reference >> (firstOfFour + 1 + bits.TrailingZeros64(uint64(reference>>firstOfFour)))
}

// maxFields is more than the classes that are read have.
const maxFields = 256

func (w *walk) fieldOffset(l *objectLayout, class addr.Runtime, name string) (at offset, found bool) {
	const elements offset = 4
	array := w.Pointer(class, l.fields)
	length := min(w.Int32(array, 0), 16*maxFields)
	pool := w.Pointer(class, l.pool)
	if w.vm.version == 17 {
		// A field is six shorts: its access, name, type and first value, and two halves of its offset above a tag.
		const shorts, nameAt, offsetAt, tagBits = 6, 2, 8, 2
		for i := 0; i < length/shorts && !w.IsUnsound; i++ {
			field := language.Plus(array, elements+offset(2*shorts*i))
			if w.readEntry(pool, w.Uint16(field, nameAt)) == name {
				return offset(w.Int32(field, offsetAt) >> tagBits), true
			}
		}
		return 0, false
	}
	// Two counts precede the fields. Each is its name, type, offset, access and flags, and one more number for each of these flags.
	const hasValue, isGeneric, isContended = 1, 4, 16
	numbers := stream{data: w.Bytes(language.Plus(array, elements), length), version: w.vm.version}
	declared := numbers.unsigned()
	numbers.unsigned()
	for i := 0; i < min(declared, maxFields) && !w.IsUnsound; i++ {
		var field [5]int
		for part := range field {
			field[part] = numbers.unsigned()
		}
		if w.readEntry(pool, field[0]) == name {
			return offset(field[2]), true
		}
		for _, flag := range []int{hasValue, isGeneric, isContended} {
			if field[4]&flag != 0 {
				numbers.unsigned()
			}
		}
	}
	return 0, false
}
