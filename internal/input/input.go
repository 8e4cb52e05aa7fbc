// Package input opens a file that a user gives, and tells by its content how it is compressed.
package input

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"time"

	"github.com/klauspost/compress/gzip"
	"github.com/klauspost/compress/zstd"
	"github.com/pierrec/lz4/v4"
	"github.com/ulikunitz/xz"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// headSize reaches an ELF file's type. Any more would wait on a pipe that has brought one short line.
const headSize = 18

// maxWindow is that of zstd --long, and bounds the memory of decompressing.
const maxWindow = 128 << 20

// compressions are those of systemd-coredump and of logrotate, by their first bytes.
var compressions = map[string]func(io.Reader) (io.Reader, error){
	"\x28\xb5\x2f\xfd": func(r io.Reader) (io.Reader, error) {
		return zstd.NewReader(r, zstd.WithDecoderConcurrency(1), zstd.WithDecoderMaxWindow(maxWindow))
	},
	"\x04\x22\x4d\x18": func(r io.Reader) (io.Reader, error) {
		decompressed := lz4.NewReader(r)
		return decompressed, decompressed.Apply(lz4.ConcurrencyOption(1))
	},
	"\xfd7zXZ\x00": func(r io.Reader) (io.Reader, error) { return xz.NewReader(r) },
	"\x1f\x8b":     func(r io.Reader) (io.Reader, error) { return gzip.NewReader(r) },
}

// File reads the decompressed bytes.
type File struct {
	io.Reader
	// Head is the first of them.
	Head []byte
	// IsPipe says that it is no regular file.
	IsPipe bool
	// Plain is set if it can be read at any offset.
	Plain *os.File

	handle *os.File
}

// Name returns what to call a path in a message.
func Name(path string) string {
	if path == "-" {
		return "stdin"
	}
	return path
}

// Open opens a path, or stdin for "-". Its errors do not repeat the path.
func Open(path string) (f *File, err error) {
	f = &File{handle: os.Stdin}
	if path != "-" {
		f.handle, err = os.Open(path)
	}
	if err == nil {
		if err = f.identify(); err != nil {
			f.Close()
		}
	}
	if failed, ok := errors.AsType[*fs.PathError](err); ok {
		err = failed.Err
	}
	return f, err
}

func (f *File) identify() error {
	info, err := f.handle.Stat()
	if err != nil {
		return err
	}
	if f.IsPipe = !info.Mode().IsRegular(); !f.IsPipe {
		f.Plain = f.handle
	}
	content := bufio.NewReader(f.handle)
	head, err := content.Peek(headSize)
	for magic, decompress := range compressions {
		if bytes.HasPrefix(head, []byte(magic)) {
			inner, err := decompress(content)
			if err != nil {
				return fmt.Errorf("it cannot be decompressed: %w", err)
			}
			content, f.Plain = bufio.NewReader(inner), nil
			if head, err = content.Peek(headSize); err != nil && !errors.Is(err, io.EOF) {
				return fmt.Errorf("it cannot be decompressed: %w", err)
			}
			break
		}
	}
	if err != nil && !errors.Is(err, io.EOF) {
		return err
	}
	f.Reader, f.Head = content, bytes.Clone(head)
	return nil
}

// Text reads the file as UTF-8.
func (f *File) Text() io.Reader { return transform.NewReader(f, unicode.BOMOverride(transform.Nop)) }

// Written returns when the file was last written. For a pipe that is now.
func (f *File) Written() time.Time {
	if info, err := f.handle.Stat(); err == nil && !f.IsPipe {
		return info.ModTime()
	}
	return time.Now()
}

// Close leaves stdin open.
func (f *File) Close() {
	if f.handle != os.Stdin {
		f.handle.Close()
	}
}
