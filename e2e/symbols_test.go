package e2e

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/stackyard/stackyard/internal/testprog"
	"github.com/stackyard/stackyard/pkg/events"
)

func buildID(t *testing.T, program string) string {
	_, rest, _ := strings.Cut(testprog.Run(t, "", "readelf", "-n", program), "Build ID: ")
	return strings.Fields(rest)[0]
}

func TestLateSymbolsRegroup(t *testing.T) {
	t.Parallel()
	y := newRaceYard(t)
	watch := y.watch()
	// One build has its symbols all along, so that stripped ones also merge into existing issues.
	names := runCorpus(y, bugs(t, "g++", "-O0"))
	stripped, debug := testprog.Strip(t, bugs(t, "g++", "-O2"))
	runCorpus(y, stripped)
	provisional := slices.DeleteFunc(y.issues(), func(issue *events.Issue) bool { return !issue.Provisional })
	if len(provisional) < len(names) {
		t.Errorf("only %d provisional issues, so some bugs are lumped together", len(provisional))
	}
	wantText(t, y.ok("symbols", "list"), "debug file missing for bugs")
	opened := len(y.issues())

	y.ok("symbols", "upload", debug)
	if diff := cmp.Diff(eachBugTimes(names, 6), y.counts()); diff != "" {
		t.Errorf("occurrences by culprit (-want +got):\n%s", diff)
	}
	for _, old := range provisional {
		now := parseLines[events.Issue](t, y.ok("issues", "show", "--json", old.Id))[0]
		if now.Provisional || !slices.Contains(now.MergedIds, old.Id) {
			t.Errorf("%s resolves to %s, which has merged %v", old.Id, now.Title, now.MergedIds)
		}
	}
	eventually(t, "all merges", func() bool {
		return countChanges(parseLines[events.Report](t, watch.stdout.String()))["merged"] == len(provisional)
	})
	if changes := countChanges(parseLines[events.Report](t, watch.stdout.String())); changes["new"] != opened {
		t.Errorf("%d issues were opened, but the reports are %v", opened, changes)
	}
	for _, m := range parseLines[events.ModuleSymbols](t, y.ok("symbols", "list", "--json")) {
		if m.BuildId == buildID(t, stripped) && (len(m.WantedBy) > 0 || len(m.Files) != 2 || m.Name != "bugs") {
			t.Errorf("after the upload: %v", m)
		}
	}
}

func TestSymbolsRaceWithCrashes(t *testing.T) {
	t.Parallel()
	stripped, debug := testprog.Strip(t, faults(t))
	for before := range 4 {
		y := newYard(t)
		var all []*process
		for i := range 6 {
			if i == 2*before {
				all = append(all, start(t, y.command("symbols", "upload", debug)))
			}
			all = append(all, start(t, y.command("run", "--", stripped, []string{"null", "strlen"}[i%2])))
		}
		all = append(all, start(t, y.command("symbols", "upload", debug)))
		for _, p := range all {
			p.wait()
		}
		if diff := cmp.Diff(map[string]uint64{"fault_null": 3, "fault_strlen": 3}, y.counts()); diff != "" {
			t.Errorf("(-want +got):\n%s", diff)
		}
	}
}

func TestLinkedFilesAreFoundOrComeLate(t *testing.T) {
	t.Parallel()
	for name, prepare := range map[string]func(*testing.T) (program, linked string){
		"debuglink": func(t *testing.T) (string, string) { return besideItsDebugFile(t, ledger(t, "g++")) },
		"debuglink, no build ID": func(t *testing.T) (string, string) {
			return besideItsDebugFile(t, ledger(t, "g++", "-Wl,--build-id=none"))
		},
		"dwz": func(t *testing.T) (string, string) { return dwzPair(t, ledger(t, "g++")) },
		"dwp": func(t *testing.T) (string, string) { return packaged(t, "g++", "dwp", "-gdwarf-4") },
	} {
		t.Run(name, func(t *testing.T) {
			program, linked := prepare(t)
			want := newYard(t).crash(program, "nth_entry")
			if want.Culprit != "bank::nth_entry" || !slices.ContainsFunc(want.Latest.Stacks[0].Frames, func(f *events.Frame) bool {
				return f.Inlined && strings.Contains(f.Function, "::at(")
			}) {
				t.Fatalf("with the file in place: %q", functions(want.Latest.Stacks[0]))
			}
			y, moved := newYard(t), testprog.Copy(t, linked, t.TempDir())
			check(t, os.Remove(linked))
			if got := y.crash(program, "nth_entry"); slices.Equal(functions(got.Latest.Stacks[0]), functions(want.Latest.Stacks[0])) {
				t.Fatal("the file makes no difference")
			}
			y.ok("symbols", "upload", filepath.Dir(moved))
			got := y.onlyIssue()
			if diff := cmp.Diff(functions(want.Latest.Stacks[0]), functions(got.Latest.Stacks[0])); diff != "" || got.Id != want.Id || len(got.Latest.Diagnostics) > 0 {
				t.Errorf("after the upload: %s %v\n%s", got.Title, got.Latest.Diagnostics, diff)
			}
		})
	}
}

func besideItsDebugFile(t *testing.T, program string) (stripped, debug string) {
	stripped, debug = testprog.Strip(t, program)
	return stripped, testprog.Copy(t, debug, filepath.Dir(stripped))
}

func TestDebugFileOfAnotherBuildIsRefused(t *testing.T) {
	t.Parallel()
	y := newYard(t)
	stripped, _ := testprog.Strip(t, faults(t))
	_, other := testprog.Strip(t, testprog.Compile(t, "gcc", "programs/faults.c", "-g", "-O0", "-pthread"))
	wrong := testprog.Copy(t, other, filepath.Dir(stripped))
	refusal := wrong + " is not used: it belongs to another build"
	wantText(t, y.run(stripped, "null").stderr, "null dereference in faults+0x", refusal, buildID(t, stripped), buildID(t, other))
	wantText(t, y.do("symbolize", "-e", stripped, "0x1200").stderr, refusal)
	if y.ok("symbols", "upload", wrong); !y.onlyIssue().Provisional {
		t.Error("the other build's names were used")
	}
}

func TestUploadWalksAndSkips(t *testing.T) {
	t.Parallel()
	y, dir := newYard(t), t.TempDir()
	_, debug := testprog.Strip(t, faults(t))
	check(t, os.MkdirAll(filepath.Join(dir, "a b", "empty"), 0o700))
	testprog.Copy(t, debug, filepath.Join(dir, "a b"))
	testprog.Copy(t, bystander(t), dir)
	testprog.Copy(t, testprog.Source("programs/faults.c"), dir)
	check(t, os.Symlink(dir, filepath.Join(dir, "loop")))
	wantText(t, y.do("symbols", "upload", dir).stderr, "2 uploaded, 0 already held, 2 other files skipped")
	wantText(t, y.do("symbols", "upload", dir, debug).stderr, "0 uploaded, 2 already held")
	wantText(t, y.ok("symbolize", "--build-id", buildID(t, debug), symbolAddress(t, debug, "fault_wild", 0)), "fault_wild\n")

	// The object store is the record: the caches can go.
	check(t, os.RemoveAll(filepath.Join(y.dir, "cache")))
	manifests, _ := filepath.Glob(filepath.Join(y.dir, "symbolizer", "MANIFEST*"))
	for _, path := range manifests {
		check(t, os.Remove(path))
	}
	stripped, _ := testprog.Strip(t, faults(t))
	wantText(t, y.run(stripped, "null").stderr, "cache is made anew", "in fault_null", ": new\n")
	for _, index := range y.indexes() {
		check(t, os.Truncate(index, 100))
	}
	wantText(t, y.run(stripped, "wild").stderr, "in fault_wild", "corrupt symbol index")
}
