package aggregator

import (
	"fmt"
	"maps"
	"slices"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/stackyard/stackyard/internal/bus"
	"github.com/stackyard/stackyard/internal/partition/fold"
	"github.com/stackyard/stackyard/internal/profile/calltree"
	"github.com/stackyard/stackyard/internal/wire"
	"github.com/stackyard/stackyard/pkg/events"
)

// All of a partition's stacks are nodes of one call tree, so each is stored
// once, and a count is a few bytes. The tree only grows. When it is full or old the next
// is begun, and it goes when the last hour that needs it has expired.

// folder applies log entries. What it holds in memory is a copy of what the store has.
type folder struct {
	limits     limits
	reporterOf func(service string) bus.Partition

	tree    *calltree.Builder
	treeID  treeID
	counter calltree.Counter
}

// maxTreeAge lets the stacks of builds that no longer run expire, also where a tree never fills.
const maxTreeAge = 7 * 24 * time.Hour

// maintainEvery spares most entries the search for work. What is due brings a tick anyway.
const maintainEvery = 32

func (f *folder) apply(tx *fold.Tx, data []byte) {
	batch := &wire.SampleBatch{}
	switch {
	case proto.Unmarshal(data, batch) != nil:
		tx.Reject("batches of samples that could not be decoded")
	case batch.GetId() == "":
	case len(batch.GetBranches()) > 0:
		f.addBranches(tx, batch)
	default:
		f.add(tx, batch)
	}
	if batch.GetId() == "" || tx.Sequence%maintainEvery == 0 {
		f.maintain(tx)
	}
}

// taggedSeries is a series with its tags decoded.
type taggedSeries struct {
	*wire.Series
	tags *wire.Tags
}

// anySeries is one of samples or of branches.
type anySeries interface {
	GetTags() []byte
	GetFirst() int64
	GetLast() int64
}

func checkTags(s anySeries) (tags *wire.Tags, ok bool) {
	tags = &wire.Tags{}
	return tags, proto.Unmarshal(s.GetTags(), tags) == nil && tags.GetOrigin().GetService() != "" && tags.GetOrigin().Check() == nil &&
		s.GetFirst() > 0 && s.GetLast() >= s.GetFirst()
}

func checkBatch(batch *wire.SampleBatch) (byService map[string][]taggedSeries, ok bool) {
	tree := calltree.Tree{CallTree: batch.GetTree()}
	if tree.Check() != nil || len(batch.GetSeries()) == 0 {
		return nil, false
	}
	byService = map[string][]taggedSeries{}
	for _, s := range batch.GetSeries() {
		tags, ok := checkTags(s)
		if !ok || tags.GetPeriod() == 0 {
			return nil, false
		}
		for n := range calltree.Counts(s.GetCounts()) {
			if n > tree.Len() {
				return nil, false
			}
		}
		byService[tags.GetOrigin().GetService()] = append(byService[tags.GetOrigin().GetService()], taggedSeries{s, tags})
	}
	return byService, true
}

func (f *folder) add(tx *fold.Tx, batch *wire.SampleBatch) {
	byService, ok := checkBatch(batch)
	if !ok {
		tx.Reject("batches of samples that were malformed")
		return
	} else if !f.admit(tx, batch.GetId(), middle(batch.GetSeries())) {
		return
	}
	noteImport(tx, batch)
	record := f.openTree(tx)
	mark, before := f.tree.Mark(), f.tree.Len()
	graft := f.tree.Graft(calltree.Tree{CallTree: batch.GetTree()})
	for _, service := range slices.Sorted(maps.Keys(byService)) {
		// parts is by the multiple of the resolution.
		parts := map[int64]*PartRecord{}
		for _, s := range byService[service] {
			for n, count := range calltree.Counts(s.GetCounts()) {
				f.counter.Add(graft.Node(n), count)
			}
			s.Counts = f.counter.Pack()
			var slot int64
			if batch.GetResolution() > 0 {
				slot = s.First / batch.GetResolution()
			}
			if parts[slot] == nil {
				parts[slot] = &PartRecord{Tree: uint64(f.treeID)}
			}
			parts[slot].Series = append(parts[slot].Series, s.Series)
		}
		noteReleases(tx, byService[service])
		for _, slot := range slices.Sorted(maps.Keys(parts)) {
			if f.addPart(tx, service, parts[slot]) {
				record.Users++
			}
		}
	}
	if f.tree.Len() > before {
		piece := wire.Marshal(f.tree.Since(mark))
		tx.SetBytes(f.treeID.pieces()+pieceKey(before), piece)
		tx.Add(bytesKey, uint64(len(piece)))
		record.Nodes = uint32(f.tree.Len())
		record.Bytes += uint64(len(piece))
	}
	tx.Set(f.treeID.key(), record)
}

// admit reports whether a batch is to be counted.
func (f *folder) admit(tx *fold.Tx, id string, at time.Time) bool {
	switch {
	case tx.Seen(id):
	case at.Sub(tx.Time) > fold.MaxClockLead: // they would never expire
		tx.Lose("batches of samples from a node whose clock is over an hour ahead")
	case tx.Time.Sub(at) > f.limits.age:
		tx.Lose("batches of samples that had expired when they came")
	default:
		return tx.Admit(id, at)
	}
	return false
}

// middle returns that of the time which some series cover. A part is filed, and selected, by it.
func middle[S anySeries](series []S) time.Time {
	first, last := spanOf(series)
	return time.UnixMilli(first + (last-first)/2)
}

// openTree makes f.tree the one that grows, and returns its record.
func (f *folder) openTree(tx *fold.Tx) *TreeRecord {
	id, record := treeID(tx.Number(currentTreeKey)), &TreeRecord{}
	exists := tx.Get(id.key(), record)
	isFull := record.Nodes >= f.limits.treeNodes || record.Bytes >= f.limits.treeBytes
	if !exists || isFull || tx.Time.Sub(time.UnixMilli(record.Begun)) > maxTreeAge {
		id, record = id+1, &TreeRecord{Begun: tx.Time.UnixMilli()}
		tx.SetNumber(currentTreeKey, uint64(id))
	}
	// They differ after a start, and after an entry that was undone.
	if f.tree == nil || f.treeID != id || uint32(f.tree.Len()) != record.Nodes {
		f.tree = calltree.NewBuilder(readTree(&tx.Reader, id, 0).CallTree)
		f.treeID = id
		f.counter = calltree.Counter{}
	}
	return record
}

// addPart reports whether the part's hour has begun to need its tree.
func (f *folder) addPart(tx *fold.Tx, service string, part *PartRecord) (newUser bool) {
	at := middle(part.Series)
	h := hourOf(service, at)
	changeHour(tx, h, func(record *HourRecord) {
		if newUser = !slices.Contains(record.Trees, part.Tree); newUser {
			record.Trees = append(record.Trees, part.Tree)
		}
		record.Bytes += setPart(tx, fmt.Sprintf("%s%s/%d", partsOf(h.token), fold.TimeKey(at), tx.Sequence), part)
	})
	openWindow(tx, service, at)
	return newUser
}

// changeHour adds to an hour, which then has to be rolled up.
func changeHour(tx *fold.Tx, h hour, change func(*HourRecord)) {
	record := &HourRecord{}
	tx.Get(hourPrefix+h.key(), record)
	change(record)
	tx.Set(hourPrefix+h.key(), record)
	tx.SetBytes(finePrefix+h.key(), nil)
}

func openWindow(tx *fold.Tx, service string, at time.Time) {
	start := at.Truncate(window)
	end := start.Add(window)
	tx.Set(openPrefix+fold.TimeKey(end)+"/"+events.ServiceToken(service), &wire.Window{
		Service: service,
		Start:   start.UnixMilli(),
		End:     end.UnixMilli(),
	})
	if tx.Time.After(end.Add(grace)) {
		tx.SetNumber(lateKey, uint64(tx.Time.UnixMilli()))
	}
}

func setPart(tx *fold.Tx, key string, part *PartRecord) (size uint64) {
	value := wire.Marshal(part)
	tx.SetBytes(key, value)
	size = uint64(len(key) + len(value))
	tx.Add(bytesKey, size)
	return size
}

func noteReleases(tx *fold.Tx, series []taggedSeries) {
	var noted *wire.Release
	for _, s := range series {
		origin := s.tags.GetOrigin()
		if origin.GetRelease() == "" || noted.GetName() == origin.GetRelease() && noted.GetFirst() <= s.First && noted.GetLast() >= s.Last {
			continue
		}
		key := releasePrefix + events.ServiceToken(origin.GetService()) + "/" + origin.GetRelease()
		noted = &wire.Release{Name: origin.GetRelease(), First: s.First}
		tx.Get(key, noted)
		noted.First = min(noted.First, s.First)
		noted.Last = max(noted.Last, s.Last)
		tx.Set(key, noted)
	}
}
