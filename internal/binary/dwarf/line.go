package dwarf

import (
	"bytes"
	"fmt"

	"github.com/stackyard/stackyard/internal/binary/addr"
	"github.com/stackyard/stackyard/internal/binary/bytesio"
)

// DW_LNS_*, DW_LNE_* and DW_LNCT_*.
const (
	lnsCopy             = 1
	lnsAdvancePC        = 2
	lnsAdvanceLine      = 3
	lnsSetFile          = 4
	lnsSetColumn        = 5
	lnsConstAddPC       = 8
	lnsFixedAdvancePC   = 9
	lneEndSequence      = 1
	lneSetAddress       = 2
	lneSetDiscriminator = 4
	lnctPath            = 1
	lnctDirectoryIndex  = 2
)

// FileNumber is a file's number in one unit's line table.
type FileNumber uint32

// Line is a row of a line table. It holds up to the next row's address.
type Line struct {
	Address       addr.ELF
	File          FileNumber
	Line          uint32
	Column        uint16
	Discriminator uint16
}

type fileEntry struct {
	name      []byte
	directory uint64
}

type lineHeader struct {
	encoding
	minInstruction, lineRange, opcodeBase uint8
	lineBase                              int8
	operandCounts                         []byte
	// Both are indexed as DWARF 5 does it: before that, entry 0 is a placeholder.
	directories, files []fileEntry
	program            bytesio.Reader
	// fileTable stands before DWARF 5's description of the files.
	fileTable bytesio.Reader
}

func (u *Unit) lineHeader() *lineHeader {
	u.open()
	if u.lines == nil {
		u.lines = &lineHeader{}
		if u.hasLines {
			u.lines.parse(u)
		}
	}
	return u.lines
}

func (h *lineHeader) parse(u *Unit) {
	section := bytesio.At(u.data.line, u.stmtList)
	length, offsetSize := section.InitialLength()
	h.program = section.Limit(min(length, uint64(section.Len())))
	h.encoding = encoding{version: int(h.program.U16()), offsetSize: offsetSize, addressSize: u.addressSize}
	if h.version >= 5 {
		h.program.Skip(2) // address and segment sizes
	}
	r := h.program.Limit(h.program.Uint(offsetSize))
	if !u.data.spend(r.Len() / 4) {
		r.Fail()
	}
	h.minInstruction = r.U8()
	if h.version >= 4 {
		r.Skip(1) // operations in an instruction, for VLIW
	}
	r.Skip(1) // default_is_stmt
	h.lineBase = int8(r.U8())
	h.lineRange = r.U8()
	h.opcodeBase = r.U8()
	h.operandCounts = r.Bytes(uint64(h.opcodeBase) - 1)
	if h.version >= 5 {
		h.directories = h.readEntries(&r, u)
		h.fileTable = r
		h.files = h.readEntries(&r, u)
	} else {
		h.readOldEntries(&r)
	}
	if r.Failed || h.version < 2 || h.version > 5 || h.lineRange == 0 {
		h.program.Fail()
	}
}

func (h *lineHeader) readOldEntries(r *bytesio.Reader) {
	h.directories, h.files = []fileEntry{{}}, []fileEntry{{}}
	for name := r.CString(); len(name) > 0; name = r.CString() {
		h.directories = append(h.directories, fileEntry{name: name})
	}
	for name := r.CString(); len(name) > 0; name = r.CString() {
		h.files = append(h.files, fileEntry{name, r.ULEB()})
		r.ULEB() // time
		r.ULEB() // size
	}
}

// entryField is a column of DWARF 5's table of directories, or of files.
type entryField struct {
	content uint64
	form    form
}

// readEntryFormat also returns how many entries follow.
func readEntryFormat(r *bytesio.Reader) (fields []entryField, count uint64) {
	fields = make([]entryField, r.U8())
	for i := range fields {
		fields[i] = entryField{r.ULEB(), form(r.ULEB())}
	}
	return fields, r.ULEB()
}

func (h *lineHeader) readEntries(r *bytesio.Reader, u *Unit) []fileEntry {
	fields, count := readEntryFormat(r)
	if count > uint64(r.Len()) || !u.data.spend(int(count)*len(fields)) {
		r.Fail()
		return nil
	}
	entries := make([]fileEntry, count)
	for i := range entries {
		for _, f := range fields {
			switch v := h.read(r, f.form); {
			case f.content == lnctPath && v.form == formString:
				entries[i].name = bytesio.CStringAt(r.Data, v.number)
			case f.content == lnctPath:
				entries[i].name = u.str(v)
			case f.content == lnctDirectoryIndex:
				entries[i].directory = v.number
			}
		}
	}
	return entries
}

// FileCount returns one more than the highest file number.
func (u *Unit) FileCount() int { return len(u.linked().lineHeader().files) }

// AppendPath appends a file's path, joined as llvm-symbolizer joins it. It
// appends nothing for an unknown file.
func (u *Unit) AppendPath(path []byte, n FileNumber) []byte {
	u = u.linked()
	h := u.lineHeader()
	if int(n) >= len(h.files) || len(h.files[n].name) == 0 {
		return path
	}
	file, start := h.files[n], len(path)
	var compDir, directory []byte
	if file.directory < uint64(len(h.directories)) {
		directory = h.directories[file.directory].name
	}
	// In DWARF 5, directory 0 is the compiler's directory itself.
	if h.version < 5 || file.directory != 0 {
		compDir = u.compDir
	}
	for _, part := range [][]byte{compDir, directory, file.name} {
		switch {
		case len(part) == 0:
		case part[0] == '/':
			path = path[:start]
		case len(path) > start && !bytes.HasSuffix(path, []byte("/")):
			path = append(path, '/')
		}
		path = append(path, part...)
	}
	return path
}

// Sequence is a run of contiguous code. Lines[First:Last] are its rows.
type Sequence struct {
	Range
	First, Last int
	// Opening is its very first row, which compilers put on the function's first line.
	Opening Line
}

// LineTable is a decoded line program. In a sequence, addresses strictly rise:
// of several rows at one address, the last is kept.
type LineTable struct {
	Lines     []Line
	Sequences []Sequence
}

// ReadLines decodes the unit's line program into t, reusing its memory. With
// an error, t holds the sequences before the damage.
func (u *Unit) ReadLines(t *LineTable) error {
	t.Lines, t.Sequences = t.Lines[:0], t.Sequences[:0]
	h := u.lineHeader()
	r := h.program
	if !u.data.spend(r.Len()) {
		return errTooMuchWork
	}
	m := lineMachine{table: t, row: Line{File: 1, Line: 1}}
	for r.Len() > 0 {
		switch op := r.U8(); {
		case op >= h.opcodeBase:
			op -= h.opcodeBase
			m.row.Address += addr.ELF(op/h.lineRange) * addr.ELF(h.minInstruction)
			m.row.Line += uint32(int32(h.lineBase) + int32(op%h.lineRange))
			m.emit()
		case op == 0:
			m.extended(r.Limit(r.ULEB()))
		default:
			m.standard(op, &r, h)
		}
	}
	if r.Failed {
		return fmt.Errorf("line table at %#x is %w", u.stmtList, errMalformed)
	}
	return nil
}

type lineMachine struct {
	table *LineTable
	row   Line
	// first is where the current sequence's rows begin.
	first   int
	opening Line
}

func (m *lineMachine) emit() {
	t := m.table
	switch last := len(t.Lines) - 1; {
	case last < m.first:
		m.opening = m.row
		t.Lines = append(t.Lines, Line{})
	case m.row.Address > t.Lines[last].Address:
		t.Lines = append(t.Lines, Line{})
	case m.row.Address < t.Lines[last].Address:
		m.row.Discriminator = 0
		return
	}
	// One of the fields has just been written, and a copy of the whole row would have to wait for that.
	l := &t.Lines[len(t.Lines)-1]
	l.Address, l.File, l.Line, l.Column, l.Discriminator = m.row.Address, m.row.File, m.row.Line, m.row.Column, m.row.Discriminator
	m.row.Discriminator = 0
}

func (m *lineMachine) standard(op uint8, r *bytesio.Reader, h *lineHeader) {
	switch op {
	case lnsCopy:
		m.emit()
	case lnsAdvancePC:
		m.row.Address += addr.ELF(r.ULEB()) * addr.ELF(h.minInstruction)
	case lnsAdvanceLine:
		m.row.Line += uint32(r.SLEB())
	case lnsSetFile:
		m.row.File = FileNumber(r.ULEB())
	case lnsSetColumn:
		m.row.Column = uint16(r.ULEB())
	case lnsConstAddPC:
		m.row.Address += addr.ELF((255-h.opcodeBase)/h.lineRange) * addr.ELF(h.minInstruction)
	case lnsFixedAdvancePC:
		m.row.Address += addr.ELF(r.U16())
	default:
		for range h.operandCounts[op-1] {
			r.ULEB()
		}
	}
}

func (m *lineMachine) extended(r bytesio.Reader) {
	switch t := m.table; r.U8() {
	case lneSetAddress:
		m.row.Address = addr.ELF(r.Uint(min(r.Len(), 8)))
	case lneSetDiscriminator:
		m.row.Discriminator = uint16(r.ULEB())
	case lneEndSequence:
		for len(t.Lines) > m.first && t.Lines[len(t.Lines)-1].Address >= m.row.Address {
			t.Lines = t.Lines[:len(t.Lines)-1]
		}
		if len(t.Lines) > m.first {
			t.Sequences = append(t.Sequences, Sequence{Range{t.Lines[m.first].Address, m.row.Address}, m.first, len(t.Lines), m.opening})
		}
		m.row, m.first = Line{File: 1, Line: 1}, len(t.Lines)
	}
}
