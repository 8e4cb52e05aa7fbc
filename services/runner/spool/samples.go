package spool

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"os"
	"time"

	"github.com/nats-io/nats.go"
	"google.golang.org/protobuf/proto"

	"github.com/stackyard/stackyard/internal/atomicfile"
	"github.com/stackyard/stackyard/internal/bus"
	"github.com/stackyard/stackyard/internal/wire"
)

const (
	// samplesHeader begins each batch's file. Its last byte is the format's version.
	samplesHeader = "stackyard-samples\x01"
	// Samples have room of their own, so that they never take a crash's.
	maxSampleBytes = 256 << 20
	maxSampleFiles = 20_000
)

// AddSamples keeps a batch.
func (s *Spool) AddSamples(batch *wire.SampleBatch) error {
	if files, _ := atomicfile.List(s.path(samplesDir)); len(files) >= maxSampleFiles || totalSize(files) > maxSampleBytes { // writing will report what is wrong
		return fmt.Errorf("the spool %s is full of undelivered samples", s.dir)
	}
	name := fmt.Sprintf("%015d-%s", time.Now().UnixMilli(), batch.GetId())
	return atomicfile.Copy(s.path(samplesDir, name), bytes.NewReader(append([]byte(samplesHeader), wire.Marshal(batch)...)))
}

// ErrSamplesWait says that the bus has no room for samples. That holds back no crash.
var ErrSamplesWait = errors.New("samples wait in the spool")

// DeliverSamples sends the oldest first.
func (s *Spool) DeliverSamples(ctx context.Context, conn *bus.Conn, log *slog.Logger) error {
	files, err := atomicfile.List(s.path(samplesDir))
	for i := 0; err == nil && i < len(files); i++ {
		// One that is gone was sent by someone else.
		if err = s.deliverBatch(ctx, conn, log, s.path(samplesDir, files[i].Name())); errors.Is(err, fs.ErrNotExist) {
			err = nil
		}
	}
	if errors.Is(err, bus.ErrFull) {
		return fmt.Errorf("%w: %w", ErrSamplesWait, err)
	}
	return err
}

func firstTags(batch *wire.SampleBatch) []byte {
	if len(batch.GetSeries()) > 0 {
		return batch.GetSeries()[0].GetTags()
	} else if len(batch.GetBranches()) > 0 {
		return batch.GetBranches()[0].GetTags()
	}
	return nil
}

func (s *Spool) deliverBatch(ctx context.Context, conn *bus.Conn, log *slog.Logger, path string) error {
	body, err := readBody(path, samplesHeader)
	batch, tags := &wire.SampleBatch{}, &wire.Tags{}
	if err == nil && (proto.Unmarshal(body, batch) != nil || proto.Unmarshal(firstTags(batch), tags) != nil || tags.GetOrigin() == nil) {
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
	return s.putAside(path, "batch of samples", err, log)
}
