package store

import (
	"context"
	"runtime"
	"sync"

	"github.com/cockroachdb/pebble/v2"
)

// Without cgo, Pebble's caches and memtables lie in Go's heap, which the collector lets grow to twice what is in use.
const (
	// blockBytes is the cache of blocks, however many stores there are.
	blockBytes = 32 << 20
	// memTableBytes is divided among the stores, within bounds for each.
	memTableBytes, minMemTable, maxMemTable = 32 << 20, 1 << 20, 4 << 20
)

// Budget is the memory that some stores share. With one cache for all, a busy store has the room that the idle ones leave.
type Budget struct {
	stores int
	// turns has an element for each large batch that is being built.
	turns chan struct{}

	mu    sync.Mutex
	cache *pebble.Cache
}

// NewBudget returns one for so many stores.
func NewBudget(stores int) *Budget {
	return &Budget{stores: max(stores, 1), turns: make(chan struct{}, runtime.GOMAXPROCS(0)+1)}
}

// TakeTurn waits until a large batch may be built, or ctx ends. Building one keeps a processor
// busy, so more of them at once would finish no sooner, and only hold more memory.
func (db *DB) TakeTurn(ctx context.Context) (end func()) {
	select {
	case db.budget.turns <- struct{}{}:
		return func() { <-db.budget.turns }
	case <-ctx.Done():
		return func() {}
	}
}

func (b *Budget) memTableSize() int {
	return min(max(memTableBytes/b.stores, minMemTable), maxMemTable)
}

// takeCache returns the cache with a reference, which the caller must drop.
func (b *Budget) takeCache() *pebble.Cache {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.cache == nil {
		// Each store has a memtable and a spare one, which take their room from the cache.
		b.cache = pebble.NewCache(int64(blockBytes + 2*b.stores*b.memTableSize()))
	}
	b.cache.Ref()
	return b.cache
}

// Release lets go of the cache. The stores that are open keep it, and later ones get a new one.
func (b *Budget) Release() {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.cache != nil {
		b.cache.Unref()
		b.cache = nil
	}
}
