// Package upload hands a file to the symbolizer. The file is offered, and the
// symbolizer asks for its bytes only if it lacks it. So the sender needs no
// right to the object store.
package upload

import (
	"context"
	"errors"
	"fmt"
	"os"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/stackyard/stackyard/internal/bus"
	"github.com/stackyard/stackyard/internal/symfile"
	"github.com/stackyard/stackyard/internal/wire"
	"github.com/stackyard/stackyard/pkg/events"
)

const (
	// ChunkSize is the most that is asked for at a time.
	ChunkSize = 960 << 10
	// An offer is given up after baseTimeout, and a second for each minRate bytes.
	baseTimeout = 2 * time.Minute
	minRate     = 1 << 20
)

// ErrRefused says that offering the file again is of no use.
var ErrRefused = errors.New("refused")

// Offer returns once the symbolizer holds the file. It calls progress, if that
// is not nil, with how much has been sent.
func Offer(ctx context.Context, conn *bus.Conn, file symfile.File, shownPath string, progress func(sent, size uint64)) (*events.SymbolFile, error) {
	f, err := os.Open(file.Path)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	info, err := f.Stat()
	if err != nil {
		return nil, err
	}
	size := uint64(info.Size())
	ctx, cancel := context.WithTimeout(ctx, baseTimeout+time.Duration(size/minRate)*time.Second)
	defer cancel()
	offer := &wire.FileOffer{
		File:         &events.SymbolFile{ModuleId: string(file.ID), Content: string(file.Content), Path: shownPath, Size: size},
		ChunkSubject: conn.Inbox(bus.ChunkToken),
	}
	stop, err := conn.Serve(ctx, offer.ChunkSubject, func(_ context.Context, data []byte) ([]byte, error) {
		request := &wire.ChunkRequest{}
		if err := proto.Unmarshal(data, request); err != nil {
			return nil, err
		}
		chunk := make([]byte, min(request.GetSize(), ChunkSize))
		_, err := f.ReadAt(chunk, int64(request.GetOffset()))
		if progress != nil {
			progress(request.GetOffset()+uint64(len(chunk)), size)
		}
		return chunk, err
	})
	if err != nil {
		return nil, err
	}
	defer stop()
	answer := &wire.FileAnswer{}
	if err := conn.Ask(ctx, bus.OfferSubject, offer, answer); err != nil {
		return nil, err
	}
	if answer.GetRefusal() != "" {
		return nil, fmt.Errorf("%w: %s", ErrRefused, answer.GetRefusal())
	}
	offer.File.AlreadyHeld = answer.GetAlreadyHeld()
	return offer.File, nil
}
