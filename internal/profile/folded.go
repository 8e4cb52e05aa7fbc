package profile

import (
	"bufio"
	"cmp"
	"io"
	"math"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/stackyard/stackyard/internal/calltree"
	"github.com/stackyard/stackyard/internal/render"
)

// flame is stacks by their names alone, with a count for each of the profiles that are written.
type flame struct {
	names   []string
	numbers map[string]int
	// frames begins with the one that stands for no caller.
	frames []flameFrame
	index  map[[2]int]int
}

type flameFrame struct {
	name    int
	callees []int
	counts  [2]float64
}

// WriteFolded writes a line "root;...;leaf COUNT" for each stack, sorted. With
// a base, its count stands before that, as flamegraph.pl takes a difference.
// Samples of a lower rate count for as many as they would be at the highest.
func (p *Profile) WriteFolded(w io.Writer, base *Profile) error {
	f := &flame{numbers: map[string]int{}, frames: make([]flameFrame, 1), index: map[[2]int]int{}}
	columns := []*Profile{p}
	if base != nil {
		columns = []*Profile{base, p}
	}
	unit := time.Duration(math.MaxInt64)
	for _, column := range columns {
		for _, s := range column.series {
			unit = min(unit, max(1, s.period()))
		}
	}
	for i, column := range columns {
		f.add(column, i, unit)
	}
	out := bufio.NewWriter(w)
	f.write(out, 0, nil, len(columns))
	return out.Flush()
}

func (f *flame) add(p *Profile, column int, unit time.Duration) {
	if p.Empty() {
		return
	}
	names := make([]int, len(p.functions))
	for i, function := range p.functions {
		names[i] = f.number(function)
	}
	frames := make([]int, p.tree.Len()+1)
	for n := calltree.Node(1); n <= p.tree.Len(); n++ {
		at := frames[p.tree.Caller(n)]
		for _, c := range slices.Backward(p.calls[p.tree.PlaceOf(n)]) {
			at = f.callee(at, names[c.function])
		}
		frames[n] = at
	}
	for _, s := range p.series {
		for n, count := range calltree.Counts(s.Counts) {
			f.frames[frames[n]].counts[column] += float64(count) * max(1, float64(s.period())/float64(unit))
		}
	}
}

func (f *flame) number(function function) int {
	// A name must neither end its frame nor its line.
	name := strings.ReplaceAll(render.Escape(function.name), ";", ":")
	if function.module == calltree.Kernel && !function.unnamed {
		name += "_[k]" // which flamegraph.pl colours
	}
	number, known := f.numbers[name]
	if !known {
		number = len(f.names)
		f.numbers[name], f.names = number, append(f.names, name)
	}
	return number
}

func (f *flame) callee(caller, name int) int {
	at, known := f.index[[2]int{caller, name}]
	if !known {
		at = len(f.frames)
		f.index[[2]int{caller, name}], f.frames = at, append(f.frames, flameFrame{name: name})
		f.frames[caller].callees = append(f.frames[caller].callees, at)
	}
	return at
}

// write leaves errors to the writer's Flush.
func (f *flame) write(out *bufio.Writer, at int, path []byte, columns int) {
	frame := &f.frames[at]
	if frame.counts != [2]float64{} {
		line := path[:len(path)-1]
		for _, count := range frame.counts[:columns] {
			line = strconv.AppendUint(append(line, ' '), uint64(math.Round(count)), 10)
		}
		_, _ = out.Write(append(line, '\n'))
		path[len(path)-1] = ';'
	}
	slices.SortFunc(frame.callees, func(a, b int) int { return cmp.Compare(f.names[f.frames[a].name], f.names[f.frames[b].name]) })
	for _, callee := range frame.callees {
		f.write(out, callee, append(append(path, f.names[f.frames[callee].name]...), ';'), columns)
	}
}
