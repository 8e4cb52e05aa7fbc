package branch

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/stackyard/stackyard/internal/binary/addr"
	"github.com/stackyard/stackyard/internal/binary/elffile"
)

// BOLT's pre-aggregated records. Addresses are hex, and counts decimal.
var recordForms = [256]recordForm{
	'E': {"EVENT", 0, 0}, 'S': {"ADDRESS COUNT", 1, 1}, 'B': {"FROM TO COUNT MISPREDICTED", 2, 2},
	'T': {"FROM TO END COUNT", 3, 1}, 'R': {"FROM TO END COUNT", 3, 1},
	'F': {"START END COUNT", 2, 1}, 'f': {"START END COUNT", 2, 1}, 'r': {"START END COUNT", 2, 1},
}

// recordForm says what follows a record's letter.
type recordForm struct {
	text              string
	addresses, counts int
}

var kindOfLetter = [256]Kind{'R': Return, 'F': Run, 'f': RunFromOutside, 'r': RunAfterReturn}

// kindOfSource reads the marks by which a T record says that it has no branch.
func kindOfSource(from addr.ELF) (kind Kind, isMark bool) {
	switch from {
	case NoRun:
		return Run, true
	case NoRun - 1:
		return RunFromOutside, true
	case NoRun - 2:
		return RunAfterReturn, true
	}
	return Any, false
}

const (
	// buildEvent begins the name of an event that says which build a file is of. perf2bolt takes no comment.
	buildEvent = "build-id:"
	// maxTotal keeps every sum within the 63 bits that llvm-bolt has for it.
	maxTotal   = 1 << 60
	maxForeign = 5
)

func isRecord(line []byte) bool {
	return len(line) > 1 && (line[1] == ' ' || line[1] == '\t') && recordForms[line[0]].text != "" && !bytes.Contains(line, []byte("/0x")) &&
		!bytes.Contains(line, []byte(sideRecord))
}

// usualTraces is about how many a large program's file has. Growing a map to that size costs as much as parsing them.
const usualTraces = 1 << 15

func newRecordReader(c *Counts, b *Binary) *recordReader {
	if len(c.Traces) == 0 {
		c.Traces = make(map[Trace]Count, usualTraces)
	}
	return &recordReader{Counts: c, binary: b}
}

type recordReader struct {
	*Counts
	binary *Binary
	fields [][]byte
	// foreign holds the build IDs of other modules.
	foreign []string
	hasOwn  bool
}

func (r *recordReader) line(text []byte) error {
	r.fields = slices.AppendSeq(r.fields[:0], bytes.FieldsSeq(text))
	if i := slices.IndexFunc(r.fields, func(field []byte) bool { return field[0] == '#' }); i > 0 {
		r.fields = r.fields[:i]
	}
	letter, fields := text[0], r.fields[1:]
	form := recordForms[letter]
	switch {
	case form.text == "" || len(r.fields[0]) > 1:
		return fmt.Errorf("%s is no record: those begin with T, R, B, F, f, r, S or E", quote(r.fields[0]))
	case len(fields) != max(form.addresses+form.counts, 1):
		return fmt.Errorf("want %c %s, not %s", letter, form.text, quote(text))
	case letter == 'E':
		return r.event(string(fields[0]))
	}
	var places [3]addr.ELF
	var counts [2]uint64
	addresses := form.addresses
	for i, field := range fields {
		var err error
		if i < addresses {
			places[i], err = r.address(field)
		} else if counts[i-addresses], err = strconv.ParseUint(string(field), 10, 60); err != nil {
			err = fmt.Errorf("%s is no count: want a decimal number below 2^60", quote(field))
		}
		if err != nil {
			return err
		}
	}
	r.Taken += counts[0]
	if r.Taken > maxTotal {
		return errors.New("the counts add up to more than 2^60")
	}
	r.add(letter, places, Count{counts[0], counts[1]})
	return nil
}

func (r *recordReader) event(name string) error {
	if buildID, ok := strings.CutPrefix(name, buildEvent); !ok {
		r.addEvent(name)
	} else if elffile.ID(buildID) != r.binary.ID {
		return r.binary.otherBuild(buildID)
	}
	return nil
}

func (r *recordReader) add(letter byte, places [3]addr.ELF, n Count) {
	t := Trace{places[0], places[1], places[2], kindOfLetter[letter]}
	switch kind, hasNoBranch := kindOfSource(t.From); {
	case letter == 'S':
		r.Samples[places[0]] += n.Taken
		return
	case letter == 'B':
		t.End = NoRun
	case t.Kind >= Run:
		t.From, t.To, t.End = Outside, places[0], places[1]
	case hasNoBranch:
		t.From, t.Kind = Outside, kind
	}
	r.Add(t, n)
}

// address reads [BUILDID:|X:]HEX.
func (r *recordReader) address(field []byte) (addr.ELF, error) {
	// Nearly every one is digits alone, and not a mark.
	if a, ok := addr.ParseHex(field); ok && a < NoRun-2 {
		r.hasOwn = r.hasOwn || a != 0
		return a, nil
	}
	module, digits, prefixed := bytes.Cut(field, []byte(":"))
	if !prefixed {
		digits = field
	}
	value, ok := parseHex(digits)
	if len(digits) == 2 && digits[0] == '-' && digits[1] >= '1' && digits[1] <= '3' {
		value, ok = -uint64(digits[1]-'0'), true
	}
	_, isMark := kindOfSource(addr.ELF(value))
	switch isUnknown := len(module) == 1 && module[0]|0x20 == 'x'; {
	case !ok, prefixed && !isUnknown && (len(module) == 0 || len(bytes.Trim(module, "0123456789abcdefABCDEF")) > 0):
		return 0, fmt.Errorf("%s is no address: want hex digits, after a build ID and a colon if you like", quote(field))
	case isMark:
	case !prefixed || r.binary.is(string(module)):
		r.hasOwn = r.hasOwn || value != 0
	default:
		if !isUnknown && len(r.foreign) < maxForeign && !slices.Contains(r.foreign, string(module)) {
			r.foreign = append(r.foreign, string(module))
		}
		return Outside, nil
	}
	return addr.ELF(value), nil
}

func parseHex(digits []byte) (uint64, bool) {
	if len(digits) > 2 && digits[0] == '0' && digits[1]|0x20 == 'x' {
		digits = digits[2:]
	}
	value, ok := addr.ParseHex(digits)
	return uint64(value), ok
}

func (r *recordReader) finish() error {
	if !r.hasOwn && len(r.foreign) > 0 {
		return r.binary.otherBuild(r.foreign...)
	}
	return nil
}

// WriteRecords writes the counts as pre-aggregated records.
func (c *Counts) WriteRecords(w io.Writer, id elffile.ID) error {
	out := bufio.NewWriter(w)
	fmt.Fprintf(out, "E %s%s\n", buildEvent, id)
	for _, name := range c.Events {
		fmt.Fprintf(out, "E %s\n", name)
	}
	for _, at := range slices.Sorted(maps.Keys(c.Samples)) {
		fmt.Fprintf(out, "S %x %d\n", at, c.Samples[at])
	}
	for _, t := range c.Sorted() {
		n, letter := t.Count, "TRFfr"[t.Kind]
		if t.Kind >= Run {
			fmt.Fprintf(out, "%c %x %x %d\n", letter, t.To, t.End, n.Taken)
			continue
		}
		// Only B has room for mispredictions, and only T and R tie a run to its branch.
		fmt.Fprintf(out, "%c %x %x %x %d\n", letter, t.From, t.To, t.End, n.Taken)
		if n.Mispredicted > 0 && t.Kind == Any {
			fmt.Fprintf(out, "B %x %x 0 %d\n", t.From, t.To, n.Mispredicted)
		}
	}
	return out.Flush()
}
