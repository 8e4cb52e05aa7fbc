package symbolizer

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"fmt"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/stackyard/stackyard/internal/bus"
	"github.com/stackyard/stackyard/internal/wire"
)

// To give out one message, a NATS server reads the whole block around it, which in the stream of files has up to 8 MiB. A fleet's
// server keeps that in memory. But a data directory's server starts anew for each command, and would spend a sixth of a report's
// time on it. So a command that stores no file reads no message of that stream.

// cachedInfo is info for one who changes nothing.
func (s *fileStore) cachedInfo(ctx context.Context, name string) (*jetstream.ObjectInfo, error) {
	if s.Bus.Fleet {
		info, _, err := s.info(ctx, name)
		return info, err
	}
	record := &InfoRecord{}
	if !s.catalogue.read(infoPrefix+name, record) {
		// Most names that are asked for are not stored, which the server knows without reading.
		if info, _, err := s.info(ctx, name); info == nil || err != nil {
			return nil, err
		}
	}
	version, err := s.version(ctx)
	if err != nil {
		return nil, err
	}
	if info := (&jetstream.ObjectInfo{}); record.StoreVersion == version && json.Unmarshal(record.Info, info) == nil {
		return info, nil
	}
	info, _, err := s.info(ctx, name)
	if info == nil || err != nil {
		return nil, err
	}
	encoded, err := json.Marshal(info)
	if err == nil {
		s.catalogue.write(infoPrefix+name, &InfoRecord{StoreVersion: version, Info: encoded})
	}
	return info, err
}

// version changes with each file that comes or goes.
func (s *fileStore) version(ctx context.Context) (string, error) {
	stream, err := s.Bus.JS.Stream(ctx, bus.FileStream)
	if err != nil {
		return "", err
	}
	info := stream.CachedInfo()
	return wire.Digest(fmt.Sprint(info.Created.UnixNano(), info.State.LastSeq, info.State.Msgs)), nil
}

// endWithGap makes the stream's last message one that is removed, as a server that starts reads the last one unless it is gone.
func (s *fileStore) endWithGap(ctx context.Context) {
	if s.Bus.Fleet {
		return
	}
	subject := chunkSubject(rand.Text())
	if _, err := s.Bus.PublishMsg(ctx, &nats.Msg{Subject: subject}); err == nil {
		_ = s.purge(ctx, subject) // or it goes with the other leftovers
	}
}
