package sample

import (
	"cmp"
	"maps"
	"sort"
	"strings"

	"github.com/stackyard/stackyard/internal/addr"
	"github.com/stackyard/stackyard/services/runner/objfile"
	"github.com/stackyard/stackyard/services/runner/perf"
	"github.com/stackyard/stackyard/services/runner/pods"
	"github.com/stackyard/stackyard/services/runner/procfs"
)

// These count batches.
const (
	// keptAfterExit allows for samples in the kernel's last work for a process.
	keptAfterExit = 2
	keptIdle      = 60
)

// process is one as it was at the time of the sample that is being handled.
type process struct {
	id procfs.ID
	// via is the thread through which its files are read. It is id unless the main thread has ended.
	via  procfs.ID
	name string
	// threads holds the names of those that are known.
	threads map[procfs.ID]string
	// mappings holds the executable ones, sorted. A child shares its parent's, so they are never changed in place.
	mappings []mapping
	program  *mapping
	// owner is the process that was asked for, of which this one descends. It is nil in a cgroup or a node.
	owner *process
	jit   *jitMap
	place place

	// started is unset from an exec until the new program is seen to run.
	started bool
	// stale says that changes were lost, so that it must be read again.
	stale  bool
	living int
	idle   int
}

type mapping struct {
	start, end addr.Runtime
	offset     addr.Offset
	// module is nil for anonymous memory.
	module *module
}

// find returns nil for an address that is not executable.
func (p *process) find(at addr.Runtime) *mapping {
	if i := sort.Search(len(p.mappings), func(i int) bool { return p.mappings[i].end > at }); i < len(p.mappings) && p.mappings[i].start <= at {
		return &p.mappings[i]
	}
	return nil
}

// put lets a mapping take the place of what it overlaps. The kernel reports no unmapping, and none is needed.
func (p *process) put(added mapping) {
	kept := make([]mapping, 0, len(p.mappings)+2)
	for _, m := range p.mappings {
		if m.start < added.start {
			kept = append(kept, mapping{m.start, min(m.end, added.start), m.offset, m.module})
		}
	}
	// A JIT makes thousands of mappings, side by side.
	if last := len(kept) - 1; last >= 0 && added.module == nil && kept[last].module == nil && kept[last].end == added.start {
		kept[last].end = added.end
	} else {
		kept = append(kept, added)
	}
	for _, m := range p.mappings {
		if start := max(m.start, added.end); m.end > added.end {
			kept = append(kept, mapping{start, m.end, m.offset + addr.Offset(start-m.start), m.module})
		}
	}
	p.mappings = kept
}

func (p *process) threadName(id procfs.ID) string {
	name, known := p.threads[id]
	if !known {
		name = cmp.Or(id.Name(), p.name)
		p.threads[id] = name
	}
	return name
}

type processes struct {
	byID    map[procfs.ID]*process
	modules *modules
	// firstOwns makes the first process the owner of all.
	firstOwns bool
	first     *process
	// forgetsIdle is set where a process may leave without a word, as by moving to another cgroup.
	forgetsIdle bool
}

func newProcesses(table *pods.Table) *processes {
	return &processes{byID: map[procfs.ID]*process{}, modules: newModules(table)}
}

// prepare does what cannot wait for a change's turn. It returns the file that a Map is of, or nil.
func (ps *processes) prepare(c *perf.Change) *module {
	if c.Kind == perf.Fork && c.Process != c.Parent {
		ps.modules.parents[c.Process] = c.Parent
	}
	if c.Kind != perf.Map || c.BuildID == "" && c.Inode == 0 && c.Name != objfile.VDSO {
		return nil
	}
	m := ps.modules.get(c.Process, moduleKey{c.Name, c.BuildID, c.Inode})
	m.open(c.Process, c.Start, c.End)
	return m
}

func (ps *processes) add(id procfs.ID) *process {
	p := &process{id: id, via: id, threads: map[procfs.ID]string{}, living: 1}
	if ps.firstOwns {
		ps.first = cmp.Or(ps.first, p)
		p.owner = ps.first
	}
	ps.byID[id] = p
	return p
}

// get reads a process from /proc if it was there before the sampling began.
func (ps *processes) get(id procfs.ID) *process {
	p := ps.byID[id]
	if p == nil {
		p = ps.add(id)
		p.stale = true
	}
	if p.idle = 0; p.stale {
		ps.read(p)
	}
	ps.modules.locate(p)
	return p
}

func (ps *processes) read(p *process) {
	p.stale, p.started, p.name = false, true, cmp.Or(p.id.Name(), p.name)
	listed, _ := procfs.Mappings(p.id) // a process that is gone keeps what is known of it
	if len(listed) == 0 {
		for _, thread := range p.id.Threads() {
			if listed, _ = procfs.Mappings(thread); len(listed) > 0 {
				p.via = thread
				break
			}
		}
	}
	if len(listed) == 0 {
		return
	}
	executable := p.via.Executable()
	p.mappings, p.living = nil, p.id.Status().Threads
	clear(p.threads)
	for _, m := range listed {
		if !strings.HasSuffix(m.Permissions, "x") {
			continue
		}
		added := mapping{m.Start, m.End, m.Offset, nil}
		if m.Inode != 0 || m.Path == objfile.VDSO {
			added.module = ps.modules.get(p.via, moduleKey{path: m.Path, inode: m.Inode})
		}
		if p.mappings = append(p.mappings, added); m.Path == executable && added.module != nil {
			p.program = &added
		}
	}
}

func (ps *processes) apply(c *change) {
	p := ps.byID[c.Process]
	switch {
	case c.Kind == perf.Gap:
		for _, p := range ps.byID {
			p.stale = true
		}
	case c.Kind == perf.Fork && c.Process != c.Parent:
		parent := ps.get(c.Parent)
		name := parent.threadName(c.ParentThread)
		p = ps.add(c.Process)
		p.name, p.threads[c.Thread], p.mappings, p.program, p.owner = name, name, parent.mappings, parent.program, parent.owner
		p.started = true
	case c.Kind == perf.Exec:
		if p == nil {
			p = ps.add(c.Process)
		}
		p.jit.close()
		*p = process{id: p.id, via: p.id, name: c.Name, threads: map[procfs.ID]string{c.Thread: c.Name}, owner: p.owner, living: 1}
	case p == nil: // it is read when it is first sampled
	case c.Kind == perf.Fork:
		p.threads[c.Thread], p.living = p.threadName(c.ParentThread), p.living+1
	case c.Kind == perf.Rename:
		if p.threads[c.Thread] = c.Name; c.Thread == p.id {
			p.name = c.Name
		}
	case c.Kind == perf.Exit:
		delete(p.threads, c.Thread)
		p.living--
	case c.Kind == perf.Map:
		added := mapping{c.Start, c.End, c.Offset, c.module}
		// The kernel maps the executable before its loader.
		if p.put(added); p.program == nil && c.module != nil {
			p.program = &added
		}
	}
}

// sweep forgets the processes that have ended, and then the files that only they had. It is called after each batch.
func (ps *processes) sweep() {
	used := map[*module]bool{}
	maps.DeleteFunc(ps.byID, func(id procfs.ID, p *process) bool {
		p.idle++
		p.place.current = p.place.current && p.place.isFinal()
		// The count of threads is only a hint, as exits may have been lost.
		if p.idle > keptAfterExit && (p.living <= 0 || p.idle%keptIdle == 0) && id.Status().Process != id || p.idle > keptIdle && ps.forgetsIdle {
			p.jit.close()
			return true
		}
		for _, m := range p.mappings {
			used[m.module] = true
		}
		if p.owner != nil && p.owner.program != nil {
			used[p.owner.program.module] = true
		}
		return false
	})
	maps.DeleteFunc(ps.modules.parents, func(id, _ procfs.ID) bool { return ps.byID[id] == nil })
	ps.modules.sweep(used)
}

func (ps *processes) close() {
	for _, p := range ps.byID {
		p.jit.close()
	}
	ps.modules.close()
}
