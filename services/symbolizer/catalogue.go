package symbolizer

import (
	"context"
	"errors"
	"log/slog"
	"sync"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/stackyard/stackyard/internal/binary/elffile"
	"github.com/stackyard/stackyard/internal/partition/store"
)

const (
	// module/ID: ModuleRecord
	modulePrefix = "module/"
	// module/info/FILE: InfoRecord
	infoPrefix = modulePrefix + "info/"
	// maxCatalogue holds the records of some 20,000 modules. Beyond it they are all dropped, and made again as needed.
	maxCatalogue = 16 << 20
	// reopenPause is how long a catalogue whose disk has failed is done without.
	reopenPause = 10 * time.Second
)

var catalogueFormat = store.Format{
	// Version 2: a record lists its sources.
	{{Prefix: modulePrefix, Change: func(b *store.Batch, id string, _ []byte) { b.Delete(modulePrefix + id) }}},
}

// catalogue keeps ModuleRecords and InfoRecords. It is a cache, so whatever goes wrong with it costs only time.
type catalogue struct {
	dir string
	log *slog.Logger

	mu sync.Mutex
	// db is nil while it cannot be opened.
	db       *store.DB
	failedAt time.Time
	closed   bool
}

// openCatalogue fails only if another replica has the directory.
func openCatalogue(dir string, log *slog.Logger) (*catalogue, error) {
	c := &catalogue{dir: dir, log: log}
	if err := c.open(); errors.Is(err, store.ErrInUse) {
		return nil, err
	}
	return c, nil
}

func (c *catalogue) open() (err error) {
	c.db, err = store.Open(c.dir, catalogueFormat, c.log)
	if c.discardIfUnreadable(err) {
		c.db, err = store.Open(c.dir, catalogueFormat, c.log)
	}
	if err != nil {
		c.failedAt = time.Now()
	}
	return err
}

func (c *catalogue) discardIfUnreadable(err error) bool {
	if errors.Is(err, store.ErrDamaged) {
		c.log.Warn("the symbolizer's cache is made anew, and nothing is lost", "error", err)
	} else if !errors.Is(err, store.ErrNewer) {
		return false
	}
	return store.Remove(c.dir) == nil
}

func (c *catalogue) use(use func(*store.DB) error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.closed || c.db == nil && (time.Since(c.failedAt) < reopenPause || c.open() != nil) {
		return
	}
	if use(c.db) != nil {
		c.closeDB()
	}
}

func (c *catalogue) closeDB() {
	if !c.discardIfUnreadable(c.db.Close()) {
		c.failedAt = time.Now()
	}
	c.db = nil
}

// get returns nil if there is no record.
func (c *catalogue) get(id elffile.ID) *ModuleRecord {
	if record := (&ModuleRecord{}); c.read(modulePrefix+string(id), record) {
		return record
	}
	return nil
}

func (c *catalogue) put(id elffile.ID, record *ModuleRecord) {
	c.write(modulePrefix+string(id), record)
}

func (c *catalogue) read(key string, record proto.Message) (isFound bool) {
	c.use(func(db *store.DB) error {
		return db.View(func(r *store.Reader) { isFound = r.Get(key, record) })
	})
	return isFound
}

func (c *catalogue) write(key string, record proto.Message) {
	c.use(func(db *store.DB) error {
		if db.Size(modulePrefix) > maxCatalogue {
			if err := errors.Join(db.Clear(), db.Compact(context.Background(), modulePrefix)); err != nil {
				return err
			}
		}
		return db.Update(false, func(b *store.Batch) { b.Set(key, record) })
	})
}

// close does not wait for a build, which cannot be interrupted. Its record is not kept.
func (c *catalogue) close() {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.db != nil {
		c.closeDB()
	}
	c.closed = true
}
