package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"github.com/spf13/cobra"

	"github.com/stackyard/stackyard/internal/bus"
	"github.com/stackyard/stackyard/internal/client"
	"github.com/stackyard/stackyard/internal/render"
	"github.com/stackyard/stackyard/internal/upload"
	"github.com/stackyard/stackyard/pkg/events"
)

func symbolsCommand(o *options) *cobra.Command {
	return group("symbols", "Upload and list binaries and debug files", symbolsUploadCommand(o), symbolsListCommand(o))
}

func symbolsUploadCommand(o *options) *cobra.Command {
	return &cobra.Command{
		Use:   "upload PATH...",
		Short: "Store the binaries and debug files in files and folders",
		Long: `Store the binaries and debug files in files and folders, and the files that they link to.

What is held already is skipped. Crashes that lacked these symbols are named and grouped again.`,
		Example: "  stackyard symbols upload build/\n  stackyard symbols upload server.debug",
		RunE: action(func(cmd *cobra.Command, paths []string) error {
			if len(paths) == 0 {
				return usageError("upload needs a file or a folder")
			}
			s, err := o.site()
			if err != nil {
				return err
			}
			u := uploader{Plan: upload.Walk(paths), json: o.json}
			for _, warning := range u.Warnings {
				say("%s", warning)
			}
			if len(u.Files) == 0 && len(u.Errors) == 0 {
				return fmt.Errorf("found no x86-64 executable, shared library or debug file among %s", render.Count(u.Skipped, "file"))
			} else if len(u.Files) > 0 {
				err = s.Do(cmd.Context(), func(ctx context.Context, conn *bus.Conn) error {
					if err := u.send(ctx, conn); err != nil {
						return err
					}
					return settle(ctx, s, conn)
				})
				say("%d uploaded, %d already held, %s skipped", u.uploaded, u.held, render.Count(u.Skipped, "other file"))
			}
			return errors.Join(append(u.Errors, err)...)
		}),
	}
}

type uploader struct {
	*upload.Plan
	json                 bool
	next, uploaded, held int
}

// send goes on where it stopped, if the host changed.
func (u *uploader) send(ctx context.Context, conn *bus.Conn) error {
	showProgress := decorated(os.Stderr)
	for ; u.next < len(u.Files); u.next++ {
		f := u.Files[u.next]
		stored, err := upload.Offer(ctx, conn, f, f.Path, func(sent, size uint64) {
			if showProgress {
				fmt.Fprintf(os.Stderr, "\r\x1b[K[%d/%d] %3d%% of %s %s", u.next+1, len(u.Files), 100*sent/max(size, 1), render.Size(size), render.Clip(filepath.Base(f.Path), 40))
			}
		})
		if showProgress {
			fmt.Fprint(os.Stderr, "\r\x1b[K")
		}
		if errors.Is(err, upload.ErrRefused) {
			u.Errors = append(u.Errors, fmt.Errorf("%s: %w", f.Path, err))
		} else if err != nil {
			return fmt.Errorf("%s: %w", f.Path, err)
		} else if err := u.print(stored); err != nil {
			return err
		}
	}
	return nil
}

func (u *uploader) print(f *events.SymbolFile) error {
	outcome := "uploaded"
	if f.GetAlreadyHeld() {
		outcome, u.held = "already held", u.held+1
	} else {
		u.uploaded++
	}
	if u.json {
		return writeJSON(os.Stdout, f)
	}
	_, err := fmt.Printf("[%d/%d] %s: %s (%s, %s, %s)\n", u.next+1, len(u.Files), outcome, render.Escape(f.GetPath()), f.GetContent(), render.Size(f.GetSize()), f.GetModuleId())
	return err
}

func symbolsListCommand(o *options) *cobra.Command {
	return &cobra.Command{
		Use: "list", Short: "List what is held, and the modules in crashes that lack symbols", Args: cobra.NoArgs,
		Example: "  stackyard symbols list --json | jq -r 'select(.wanted_by != []) | .build_id'",
		RunE: action(func(cmd *cobra.Command, _ []string) error {
			var modules []*events.ModuleSymbols
			err := o.query(cmd.Context(), func(ctx context.Context, conn *bus.Conn) (err error) {
				modules, err = client.Modules(ctx, conn)
				return err
			})
			switch {
			case err != nil:
			case o.json:
				err = writeJSON(os.Stdout, modules...)
			case len(modules) == 0:
				say("no symbols are held; they come with crashes, or from `stackyard symbols upload PATH`")
			default:
				_, err = fmt.Print(styleFor(os.Stdout).ModuleTable(modules))
			}
			return err
		}),
	}
}
