package symbolizer

import (
	"cmp"
	"context"
	"crypto/rand"
	"crypto/sha256"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"strconv"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/stackyard/stackyard/internal/bus"
	"github.com/stackyard/stackyard/internal/client/upload"
	"github.com/stackyard/stackyard/internal/symbols/symfile"
)

// Files are written and read here in the format of NATS's object store, not by its client.
// With that, two replicas that put one name would both succeed, and leak chunks, and a
// reader whose server dies would wait for as long as the largest file may take.

// transferTimeout is the longest that storing a file may take. Chunks that have no file by then are leftovers.
const transferTimeout = time.Hour

// fileHeader is for bus.Latest.
const fileHeader = "Stackyard-File"

func chunkSubject(nuid string) string { return bus.FilePrefix + "C." + nuid }

func infoSubject(name string) string {
	return bus.FilePrefix + "M." + base64.URLEncoding.EncodeToString([]byte(name))
}

// These are in a file's metadata: how many copies it has had before, and its symfile.Links, after a space each.
const replacementsKey, linksKey = "replacements", "links"

var errDamagedFile = errors.New("the stored file is damaged")

func replacementsOf(info *jetstream.ObjectInfo) int {
	n, _ := strconv.Atoi(info.Metadata[replacementsKey]) // it is missing for the first
	return n
}

// put stores a file in place of another, or of nil, unless another replica does so first.
func (s *fileStore) put(ctx context.Context, file symfile.File, shownPath string, replaced *jetstream.ObjectInfo) error {
	f, err := os.Open(file.Path)
	if err != nil {
		return err
	}
	defer f.Close()
	ctx, cancel := context.WithTimeout(ctx, transferTimeout)
	defer cancel()
	info := &jetstream.ObjectInfo{
		Bucket: bus.FileBucket, NUID: rand.Text(),
		ObjectMeta: jetstream.ObjectMeta{
			Name:        file.String(),
			Description: shownPath[:min(len(shownPath), 1024)],
			Opts:        &jetstream.ObjectMetaOptions{ChunkSize: upload.ChunkSize},
		},
	}
	info.Metadata = map[string]string{linksKey: encodeLinks(file)}
	if replaced != nil {
		info.Metadata[replacementsKey] = strconv.Itoa(replacementsOf(replaced) + 1)
	}
	if err := s.putChunks(ctx, info, f); errors.Is(err, bus.ErrFull) {
		return errors.Join(errors.New("the store of files is full"), s.purge(ctx, chunkSubject(info.NUID)))
	} else if err != nil {
		return errors.Join(err, s.purge(ctx, chunkSubject(info.NUID)))
	}
	if replaced == nil {
		s.checked.Add(file.Name, info.Digest) // it came from the cache
	}
	if err := s.putInfo(ctx, info, replaced); err != nil {
		return err
	}
	s.endWithGap(ctx)
	return nil
}

// putInfo makes chunks a file, and purges those that have lost.
func (s *fileStore) putInfo(ctx context.Context, info, replaced *jetstream.ObjectInfo) error {
	encoded, err := json.Marshal(info)
	if err != nil {
		return err
	}
	for {
		switch held, last, err := s.info(ctx, info.Name); {
		case err != nil:
			return err
		case held == nil, replaced != nil && held.NUID == replaced.NUID:
			header := nats.Header{fileHeader: {"true"}, jetstream.MsgRollup: {jetstream.MsgRollupSubject}}
			msg := &nats.Msg{Subject: infoSubject(info.Name), Header: header, Data: encoded}
			_, err = s.Bus.PublishMsg(ctx, msg, jetstream.WithExpectLastSequencePerSubject(last))
			if err == nil && replaced == nil || err != nil && !errors.Is(err, bus.ErrOvertaken) {
				return err
			}
		case held.NUID != info.NUID:
			return s.purge(ctx, chunkSubject(info.NUID))
		case replaced != nil:
			return s.purge(ctx, chunkSubject(replaced.NUID))
		default: // its message was sent twice
			return nil
		}
	}
}

// info returns nil if a file is not stored, and the sequence that storing it must follow.
func (s *fileStore) info(ctx context.Context, name string) (*jetstream.ObjectInfo, uint64, error) {
	msg, last, err := bus.Latest(ctx, s.stream, infoSubject(name), fileHeader)
	if msg == nil {
		return nil, last, err
	}
	info := &jetstream.ObjectInfo{}
	return info, last, json.Unmarshal(msg.Data, info)
}

func (s *fileStore) all(ctx context.Context) (objects []*jetstream.ObjectInfo, err error) {
	err = s.Bus.Each(ctx, bus.FileStream, infoSubject("")+"*", func(e bus.Entry) {
		if info := (&jetstream.ObjectInfo{}); e.Header.Get(fileHeader) != "" && json.Unmarshal(e.Data, info) == nil {
			info.ModTime, objects = e.Time, append(objects, info)
		}
	})
	return objects, err
}

// putChunks publishes each on condition that the one before is the last, so that none is there twice.
func (s *fileStore) putChunks(ctx context.Context, info *jetstream.ObjectInfo, r io.Reader) error {
	digest := sha256.New()
	for chunk, last := make([]byte, upload.ChunkSize), uint64(0); ; {
		n, err := io.ReadFull(io.TeeReader(r, digest), chunk)
		if errors.Is(err, io.EOF) {
			info.Digest = jetstream.GetObjectDigestValue(digest)
			return nil
		} else if err != nil && !errors.Is(err, io.ErrUnexpectedEOF) {
			return err
		}
		if last, err = s.Bus.PublishMsg(ctx, &nats.Msg{Subject: chunkSubject(info.NUID), Data: chunk[:n]},
			jetstream.WithExpectLastSequencePerSubject(last)); err != nil {
			return err
		}
		info.Size, info.Chunks = info.Size+uint64(n), info.Chunks+1
	}
}

func (s *fileStore) purge(ctx context.Context, subject string) error {
	return s.stream.Purge(context.WithoutCancel(ctx), jetstream.WithPurgeSubject(subject))
}

func (s *fileStore) get(ctx context.Context, info *jetstream.ObjectInfo, w io.Writer) error {
	digest := sha256.New()
	for i, last := uint32(0), uint64(0); i < info.Chunks; i++ {
		msg, err := s.stream.GetMsg(ctx, last+1, jetstream.WithGetMsgSubject(chunkSubject(info.NUID)))
		if errors.Is(err, jetstream.ErrMsgNotFound) {
			break
		} else if err != nil {
			return err
		}
		if _, err := io.MultiWriter(w, digest).Write(msg.Data); err != nil {
			return err
		}
		last = msg.Sequence
	}
	if jetstream.GetObjectDigestValue(digest) == info.Digest {
		return nil
	}
	if now, _, err := s.info(ctx, info.Name); err != nil || now == nil || now.NUID != info.NUID {
		return cmp.Or(err, fmt.Errorf("%s was replaced or evicted while it was read", info.Name))
	}
	return fmt.Errorf("%s: %w", info.Name, errDamagedFile)
}
