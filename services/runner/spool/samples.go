package spool

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"os"
	"time"

	"github.com/nats-io/nats.go"
	"google.golang.org/protobuf/proto"

	"github.com/stackyard/stackyard/internal/bus"
	"github.com/stackyard/stackyard/internal/fileio/atomicfile"
	"github.com/stackyard/stackyard/internal/wire"
)

const maxSampleFiles = 20_000

// AddSamples keeps a batch.
func (s *Spool) AddSamples(batch *wire.SampleBatch) error {
	files, _ := atomicfile.List(s.path(samplesDir)) // writing will report what is wrong
	if len(files) >= maxSampleFiles || totalSize(files) > s.Limits.Samples {
		return fmt.Errorf("the spool %s is full of undelivered samples", s.dir)
	}
	content := encode(samplesMagic, wire.Marshal(batch))
	if err := s.makeRoom(int64(len(content)) + otherSlack); err != nil {
		return err
	}
	return writeFile(s.path(samplesDir, fmt.Sprintf("%015d-%s", time.Now().UnixMilli(), batch.GetId())), content)
}

// ErrSamplesWait says that the bus has no room for samples. That holds back no crash.
var ErrSamplesWait = errors.New("samples wait in the spool")

func (e *Engine) sendSamples(ctx context.Context) error {
	return e.eachSpool(func(s *Spool) error { return s.sendSamples(ctx, e.Conn, e.Log) })
}

// sendSamples sends the oldest first.
func (s *Spool) sendSamples(ctx context.Context, conn *bus.Conn, log *slog.Logger) error {
	files, err := atomicfile.List(s.path(samplesDir))
	for i := 0; err == nil && i < len(files); i++ {
		// One that is gone was sent by someone else.
		if err = s.sendBatch(ctx, conn, log, s.path(samplesDir, files[i].Name())); errors.Is(err, fs.ErrNotExist) {
			err = nil
		}
	}
	if errors.Is(err, bus.ErrFull) {
		return fmt.Errorf("%w: %w", ErrSamplesWait, err)
	}
	return err
}

func (s *Spool) sendBatch(ctx context.Context, conn *bus.Conn, log *slog.Logger, path string) error {
	body, err := readMessage(path, samplesMagic)
	batch, tags := &wire.SampleBatch{}, &wire.Tags{}
	if err == nil && (proto.Unmarshal(body, batch) != nil ||
		proto.Unmarshal(wire.FirstTags(batch.Series, batch.Branches), tags) != nil || tags.GetOrigin() == nil) {
		err = errors.New("it holds no samples")
	}
	if err == nil {
		_, err = conn.PublishMsg(ctx, &nats.Msg{Subject: conn.PartitionOf(tags.GetOrigin().GetNode()).SampleSubject(), Data: body})
		if err == nil {
			return os.Remove(path)
		} else if !errors.Is(err, nats.ErrMaxPayload) {
			return err
		}
	}
	return s.putAside(path, samplesMagic, err, log)
}
