package store

import (
	"log/slog"
	"strings"
	"testing"
)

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
