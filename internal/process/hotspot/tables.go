package hotspot

import (
	"errors"
	"fmt"
	"slices"

	"github.com/stackyard/stackyard/internal/binary/addr"
	"github.com/stackyard/stackyard/internal/process/language"
)

type offset = language.Offset

var versions = []int{17, 21, 25}

// Each table is an array that ends with an entry without a name. These variables hold its address, and its entries' layout.
const (
	structs       = "gHotSpotVMStructs"
	structStride  = "gHotSpotVMStructEntryArrayStride"
	structType    = "gHotSpotVMStructEntryTypeNameOffset"
	structField   = "gHotSpotVMStructEntryFieldNameOffset"
	structOffset  = "gHotSpotVMStructEntryOffsetOffset"
	structAddress = "gHotSpotVMStructEntryAddressOffset"
	types         = "gHotSpotVMTypes"
	typeStride    = "gHotSpotVMTypeEntryArrayStride"
	typeName      = "gHotSpotVMTypeEntryTypeNameOffset"
	typeSize      = "gHotSpotVMTypeEntrySizeOffset"
)

var exportedNames = []string{
	structs, structStride, structType, structField, structOffset, structAddress, types, typeStride, typeName, typeSize,
}

const (
	maxEntries   = 1 << 13
	maxFieldName = 64
	maxHeaps     = 8
)

// tables holds the offsets of fields as "Type.field", and the sizes of types as "Type".
type tables struct {
	offsets map[string]offset
	statics map[string]addr.Runtime
	// isIncomplete is set when a name is asked for that it lacks.
	isIncomplete bool
}

func (w *walk) readTables() *tables {
	t := &tables{offsets: map[string]offset{}, statics: map[string]addr.Runtime{}}
	value := func(variable string) offset { return offset(w.Word(w.exported[variable], 0)) }
	text := func(entry addr.Runtime, field string) string {
		return w.Text(w.Pointer(entry, value(field)), maxFieldName)
	}
	each := func(table, stride, name string, take func(entry addr.Runtime)) {
		entry := w.Pointer(w.exported[table], 0)
		for n := 0; w.Pointer(entry, value(name)) != 0 && w.Expect(n < maxEntries) && !w.IsUnsound; n++ {
			take(entry)
			entry = language.Plus(entry, value(stride))
		}
	}
	each(structs, structStride, structType, func(entry addr.Runtime) {
		name := text(entry, structType) + "." + text(entry, structField)
		t.offsets[name] = offset(w.Word(entry, value(structOffset)))
		t.statics[name] = w.Pointer(entry, value(structAddress))
	})
	each(types, typeStride, typeName, func(entry addr.Runtime) { t.offsets[text(entry, typeName)] = offset(w.Word(entry, value(typeSize))) })
	return t
}

// of returns the first that it has, as fields have moved and changed their names.
func (t *tables) of(names ...string) offset {
	for _, name := range names {
		if found, has := t.offsets[name]; has {
			return found
		}
	}
	t.isIncomplete = true
	return 0
}

type span struct{ start, end addr.Runtime }

func (s span) contains(at addr.Runtime) bool { return s.start <= at && at < s.end }

// vm is what stays the same once a JVM has started.
type vm struct {
	version                int
	codeCache, interpreter span
	heaps                  []heap
	// javaEntry is where the outermost Java method returns to, in the stub that the JVM's own code calls.
	javaEntry addr.Runtime
	method    methodLayout
	blob      blobLayout
	// tables has the fields that only locks need, which a JVM may lack without losing its frames.
	tables *tables
}

// readVM returns neither while the JVM is starting.
func (w *walk) readVM() (*vm, error) {
	t := w.readTables()
	static := func(name string) addr.Runtime { return w.Pointer(t.statics[name], 0) }
	v := &vm{tables: t, version: w.Int32(t.statics["Abstract_VM_Version._vm_major_version"], 0)}
	queue := static("AbstractInterpreter._code")
	switch {
	case w.IsUnsound, queue == 0:
		return nil, nil
	case !slices.Contains(versions, v.version):
		return nil, fmt.Errorf("those of Java %d are not read, only of 17, 21 and 25", v.version)
	}
	v.codeCache = span{static("CodeCache._low_bound"), static("CodeCache._high_bound")}
	v.javaEntry = static("StubRoutines._call_stub_return_address")
	v.interpreter.start = w.Pointer(queue, t.of("StubQueue._stub_buffer"))
	v.interpreter.end = v.interpreter.start + addr.Runtime(w.Int32(queue, t.of("StubQueue._buffer_limit")))
	list := static("CodeCache._heaps")
	for i := range min(w.Int32(list, t.of("GrowableArrayBase._len")), maxHeaps) {
		v.heaps = append(v.heaps, w.readHeap(t, w.Pointer(w.Pointer(list, t.of("GrowableArray<int>._data")), offset(8*i))))
	}
	v.method = newMethodLayout(t)
	v.blob = newBlobLayout(t, v.version)
	if t.isIncomplete || w.IsUnsound {
		return nil, errors.New("this JVM's tables lack a field")
	}
	// The interpreter's room is cut down once it is generated, and other code takes the rest.
	if w.Int32(queue, t.of("StubQueue._queue_end")) != int(v.interpreter.end-v.interpreter.start) {
		return nil, nil
	}
	return v, nil
}
