package bolt

import (
	"bufio"
	"debug/elf"
	"fmt"
	"io"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/stackyard/stackyard/internal/binary/addr"
	"github.com/stackyard/stackyard/internal/binary/elffile"
	"github.com/stackyard/stackyard/internal/bolt/branch"
)

// Empty reports whether nothing was counted in the binary.
func (p *Profile) Empty() bool { return p.edgeCount+len(p.samples) == 0 }

var escaper = strings.NewReplacer(`\`, `\\`, " ", `\ `, "\n", "\\\n")

// appendPlace adds one as an fdata file spells it, and a space.
func appendPlace(line []byte, at place) []byte {
	if at.function.start == 0 {
		return append(line, "0 [unknown] 0 "...)
	}
	line = append(line, "1 "...)
	line = append(line, at.function.name...)
	line = append(line, ' ')
	line = strconv.AppendUint(line, uint64(at.offset), 16)
	return append(line, ' ')
}

func appendCount(line []byte, n uint64, after byte) []byte {
	return append(strconv.AppendUint(line, n, 10), after)
}

// WriteFdata writes what llvm-bolt takes with -data.
func (p *Profile) WriteFdata(w io.Writer) error {
	out := bufio.NewWriterSize(w, 64<<10)
	if p.rewritten {
		fmt.Fprintln(out, "boltedcollection")
	}
	if p.isPlain() {
		fmt.Fprintln(out, strings.Join(append([]string{"no_lbr"}, p.counts.Events...), " "))
	}
	var line []byte
	for _, at := range slices.SortedFunc(maps.Keys(p.samples), comparePlaces) {
		line = appendCount(appendPlace(line[:0], at), p.samples[at], '\n')
		_, _ = out.Write(line) // Flush tells of a failure
	}
	for _, o := range p.sortedOriginals() {
		for _, e := range o.edges {
			line = appendPlace(line[:0], place{o, e.from})
			line = appendPlace(line, e.to)
			line = appendCount(line, e.Mispredicted, ' ')
			line = appendCount(line, e.Taken, '\n')
			_, _ = out.Write(line) // likewise
		}
	}
	return out.Flush()
}

// WriteProfgen writes what llvm-profgen takes with --unsymbolized-profile: the runs, and then the branches.
// Their addresses count from the page on which the first executable segment begins.
func (p *Profile) WriteProfgen(w io.Writer, loads []elffile.Prog) error {
	const pageSize = 4096
	var base addr.ELF
	if i := slices.IndexFunc(loads, func(p elffile.Prog) bool { return p.Flags&elf.PF_X != 0 }); i >= 0 {
		base = loads[i].Addr &^ (pageSize - 1)
	}
	runs := map[[2]addr.ELF]uint64{}
	branches := map[[2]addr.ELF]uint64{}
	for trace, n := range p.weighted().Traces {
		t := p.locate(trace)
		if n.Taken == 0 || t.Kind < branch.Run && t.checkBranch() != fits {
			continue
		}
		if t.from.function != nil && t.to.function != nil {
			branches[[2]addr.ELF{t.From - base, t.To - base}] += n.Taken
		}
		if t.checkRun() == fits {
			runs[[2]addr.ELF{t.To - base, t.End - base}] += n.Taken
		}
	}
	out := bufio.NewWriter(w)
	for i, counts := range []map[[2]addr.ELF]uint64{runs, branches} {
		fmt.Fprintln(out, len(counts))
		for _, pair := range slices.SortedFunc(maps.Keys(counts), func(a, b [2]addr.ELF) int { return slices.Compare(a[:], b[:]) }) {
			fmt.Fprintf(out, "%x%s%x:%d\n", pair[0], [...]string{"-", "->"}[i], pair[1], counts[pair])
		}
	}
	return out.Flush()
}
