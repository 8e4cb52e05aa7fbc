package fold

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"sync"
	"syscall"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/stackyard/stackyard/internal/bus"
	"github.com/stackyard/stackyard/internal/partition/store"
)

const (
	// drainTime is how long a replica that is told to stop may go on to count what has been logged.
	drainTime = 5 * time.Second
	// layoutPeriod is how soon a partition goes by a storage that was raised.
	layoutPeriod = 5 * time.Second
	// maxRebuilds is how often in a row a store is built anew before its disk is taken to be at fault.
	maxRebuilds = 3
)

var (
	errCatchingUp = errors.New("it is catching up with its log")
	errResized    = errors.New("the storage has been raised")
)

// owner runs one partition. Its Dir is that of the partition's store.
type owner struct {
	Config
	service Service
	budget  *store.Budget
	source  bus.Log
	name    string
	// opened is the store for the first round, or nil.
	opened *openedStore

	// rebuilds counts the stores that were set aside since one last served for a while.
	rebuilds int
	// aside is where the store was put that is being rebuilt, and damage is why, or nil if it was only behind.
	aside  string
	damage error
}

// openedStore is what came of opening one.
type openedStore struct {
	db  *store.DB
	err error
}

// dropStore removes that of a partition which has moved away. Deleted text would stay in it.
func (o *owner) dropStore() {
	if _, err := os.Stat(o.Dir); errors.Is(err, fs.ErrNotExist) {
		return
	}
	db, err := store.Open(o.Dir, o.service.Format, o.Log)
	if errors.Is(err, store.ErrInUse) || errors.Is(err, store.ErrNewer) {
		return
	} else if err == nil {
		_ = db.Close() // it was opened only to see that nobody uses it
	}
	if err := errors.Join(store.Remove(o.Dir), store.DropDamaged(o.Dir)); err != nil {
		o.Log.Warn("the store of a partition that has moved away is not removed", "error", err)
	}
}

// keep outlasts damage, and the failures of a fleet's bus and disk, so that one partition's do not stop the others.
func (o *owner) keep(ctx context.Context) error {
	for {
		began := time.Now()
		err := o.openAndWork(ctx)
		if time.Since(began) > time.Minute {
			o.rebuilds = 0
		}
		if errors.Is(err, errRewrite) {
			err = store.Rewrite(o.Dir, o.service.Format, o.Log, finishErasing(err))
		}
		if errors.Is(err, store.ErrDamaged) || errors.Is(err, errBehind) {
			err = o.setAside(err)
		}
		switch {
		case ctx.Err() != nil:
			return nil
		case err == nil, errors.Is(err, errResized):
			o.Health.Set(o.name, errCatchingUp)
			continue
		case !o.Bus.Fleet, isFinal(err):
			return err
		case o.Health.Set(o.name, err):
			o.Log.Warn("the partition starts again", "error", err)
		}
		_ = bus.Sleep(ctx, retryDelay) // the next round sees that ctx has ended
	}
}

func isFinal(err error) bool {
	for _, final := range []error{bus.ErrUnusable, store.ErrNewer, store.ErrInUse, store.ErrDamaged, fs.ErrPermission, syscall.EROFS} {
		if errors.Is(err, final) {
			return true
		}
	}
	return false
}

func (o *owner) setAside(why error) (err error) {
	if errors.Is(why, store.ErrDamaged) {
		o.rebuilds++
		if o.rebuilds > maxRebuilds {
			return fmt.Errorf("%w, also after it was built anew; check its disk", why)
		}
		o.damage = why
	}
	o.aside, err = store.SetAside(o.Dir)
	return err
}

// originSuffix names a file beside a data directory's store. It says when the log was made that the store began with.
const originSuffix = ".origin"

// checkOrigin keeps a store from being rebuilt, as if nothing were lost, from a log that is only the successor of its own.
func (o *owner) checkOrigin(f *Fold) error {
	info := f.stream.CachedInfo()
	made := info.Created.UTC().Format(time.RFC3339Nano)
	noted, err := os.ReadFile(o.Dir + originSuffix)
	switch isOrigin := string(noted) == made; {
	case f.Bus.Fleet, f.restored, f.broken.Load(), isOrigin:
		return nil
	case o.damage != nil && (err == nil || info.State.LastSeq == 0):
		return f.rejoinLog()
	case err != nil || f.committed.get() == 0:
		return os.WriteFile(o.Dir+originSuffix, []byte(made), 0o600)
	}
	return nil
}

// tellOfRebuild comes once the store has caught up with its log, or is known to have a loss.
func (o *owner) tellOfRebuild(f *Fold) {
	service := o.source.Name
	if f.beganAnew && o.aside == "" {
		o.aside = store.FindAside(o.Dir) // the command that put it there may have ended before it could say so
	}
	switch broken := f.broken.Load(); {
	case broken && o.aside != "":
		o.Log.Warn(fmt.Sprintf("the %s's store cannot be rebuilt in full, and goes on with what the bus has. What it held is in %s: "+
			"remove that, or put back a backup of the data directory", service, o.aside), "error", cmp.Or(o.damage, errBehind))
	case broken:
		o.Log.Warn(fmt.Sprintf("a part of the %s's log or store was lost or damaged. Counting goes on, and `stackyard status` lists the loss. "+
			"To undo it, put back a backup of the data directory", service))
	case o.aside != "":
		if o.damage != nil {
			o.Log.Warn(fmt.Sprintf("the %s's store is rebuilt from the bus, and nothing is lost", service), "error", o.damage)
		}
		_ = store.DropDamaged(o.Dir) // or the next rebuild does
	}
	o.aside, o.damage = "", nil
}

func (o *owner) open() (*store.DB, error) {
	if opened := o.opened; opened != nil {
		o.opened = nil
		return opened.db, opened.err
	}
	return o.budget.Open(o.Dir, o.service.Format, o.Log)
}

func (o *owner) openAndWork(ctx context.Context) error {
	db, err := o.open()
	if err != nil {
		return err
	}
	err = o.work(ctx, &Fold{Bus: o.Bus, DB: db, Log: o.Log, Source: o.source, webURL: o.WebURL})
	return cmp.Or(db.Close(), err)
}

func (o *owner) work(ctx context.Context, f *Fold) error {
	tell := sync.OnceFunc(func() { o.tellOfRebuild(f) })
	// A command may end before the store has caught up, and the next would find nothing amiss.
	defer func() {
		if f.broken.Load() {
			tell()
		}
	}()
	if err := f.prepare(ctx); err != nil {
		return err
	}
	if err := o.checkOrigin(f); err != nil {
		return err
	}
	f.work = o.service.Start(f)
	folding, stop := context.WithCancel(context.WithoutCancel(ctx))
	defer stop()
	leaving := ctx
	group, ctx := errgroup.WithContext(ctx)
	group.Go(func() error {
		defer stop()
		return f.run(folding)
	})
	group.Go(func() error {
		defer stop()
		<-ctx.Done()
		if f.Bus.Fleet && leaving.Err() != nil {
			draining, cancel := context.WithTimeout(folding, drainTime)
			defer cancel()
			_ = f.CatchUp(draining) // the next owner does what is left
		}
		return nil
	})
	group.Go(func() error {
		select {
		case <-f.DB.Failed():
			return f.DB.Failure()
		case <-ctx.Done():
			return nil
		}
	})
	if f.Bus.Fleet {
		group.Go(func() error { return f.keepMetrics(ctx) })
		group.Go(func() error { return o.watchLayout(ctx, f.Bus) })
	}
	group.Go(func() error {
		return f.serve(ctx, map[string]bus.Handler{o.source.StatusSubject(): bus.Typed(f.status)})
	})
	group.Go(func() error {
		// A store that is being rebuilt would give counts that are too low.
		if err := f.CatchUp(ctx); err != nil {
			return err
		}
		tell()
		for _, task := range f.work.Background {
			group.Go(func() error { return task(ctx) })
		}
		o.Health.Set(o.name, nil)
		return f.serve(ctx, f.work.Handlers)
	})
	return group.Wait()
}

// serve leaves a request that meets damage to the rebuilt store.
func (f *Fold) serve(ctx context.Context, handlers map[string]bus.Handler) error {
	patient := map[string]bus.Handler{}
	for subject, handle := range handlers {
		patient[subject] = func(ctx context.Context, request []byte) ([]byte, error) {
			if f.Bus.Fleet {
				if err := f.awaitOpenBatch(ctx); err != nil {
					return nil, err
				}
			}
			reply, err := handle(ctx, request)
			if failure := f.DB.Failure(); failure != nil {
				<-ctx.Done()
				return nil, failure
			}
			return reply, err
		}
	}
	return f.Bus.ServeAll(ctx, patient)
}

// watchLayout ends a round when the storage has been raised, so that the next goes by the new limits.
func (o *owner) watchLayout(ctx context.Context, conn *bus.Conn) error {
	for bus.Sleep(ctx, layoutPeriod) == nil {
		if fresh, err := conn.Reopen(ctx); err == nil && fresh.Storage != conn.Storage {
			o.Bus = fresh
			o.Log.Info("the storage has been raised", "storage", fresh.Storage)
			return errResized
		}
	}
	return nil
}
