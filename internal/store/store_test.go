package store

import (
	"log/slog"
	"strings"
	"testing"
)

func TestFatalErrorIsReturned(t *testing.T) {
	db, err := Open(t.TempDir(), 1, slog.New(slog.DiscardHandler))
	if err != nil {
		t.Fatal(err)
	}
	go db.Fatalf("no space left")
	<-db.alive.Done()
	for _, err := range []error{db.Update(true, func(b *Batch) { b.Add("n", 1) }), db.View(func(*Reader) {}), db.Close()} {
		if err == nil || err.Error() != "no space left" {
			t.Errorf("got %v", err)
		}
	}
}

func TestNewerFormatIsRefusedAndKept(t *testing.T) {
	dir, log := t.TempDir(), slog.New(slog.DiscardHandler)
	for _, version := range []uint64{2, 1, 2} {
		db, err := Open(dir, version, log)
		if refused := err != nil && strings.Contains(err.Error(), "has format 2"); refused != (version == 1) {
			t.Fatalf("opening as version %d: %v", version, err)
		} else if !refused && (err != nil || db.Close() != nil) {
			t.Fatal(err)
		}
	}
}
