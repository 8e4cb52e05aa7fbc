package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"os"
	"time"

	"golang.org/x/term"
	"google.golang.org/protobuf/proto"

	"github.com/stackyard/stackyard/internal/render"
	"github.com/stackyard/stackyard/internal/wire"
)

// decorated reports whether f may get colour and progress lines.
func decorated(f *os.File) bool {
	return term.IsTerminal(int(f.Fd())) && os.Getenv("NO_COLOR") == "" && os.Getenv("TERM") != "dumb"
}

func styleFor(f *os.File) render.Style {
	return render.Style{Color: decorated(f), Source: true, Zone: time.Local}
}

func writeJSON[M proto.Message](w io.Writer, messages ...M) error {
	for _, m := range messages {
		line, err := wire.JSON(m)
		if err != nil {
			return err
		}
		if _, err := w.Write(append(line, '\n')); err != nil {
			return err
		}
	}
	return nil
}

// writeFile makes a file, or for "" and "-" writes to stdout.
func writeFile(path string, write func(*os.File) error) error {
	if path == "" || path == "-" {
		return write(os.Stdout)
	}
	f, err := os.Create(path)
	if err != nil {
		return err
	}
	return errors.Join(write(f), f.Close())
}

// say tells the user something on stderr.
func say(format string, args ...any) {
	fmt.Fprintln(os.Stderr, "stackyard:", render.Escape(fmt.Sprintf(format, args...)))
}

// messageHandler turns the services' log into sentences for a terminal.
type messageHandler struct{}

func (messageHandler) Enabled(_ context.Context, level slog.Level) bool {
	return level >= slog.LevelInfo
}
func (h messageHandler) WithAttrs([]slog.Attr) slog.Handler { return h }
func (h messageHandler) WithGroup(string) slog.Handler      { return h }

func (messageHandler) Handle(_ context.Context, record slog.Record) error {
	text := record.Message
	record.Attrs(func(attr slog.Attr) bool {
		text += ": " + attr.Value.String()
		return true
	})
	say("%s", text)
	return nil
}
