package runner

import (
	"context"
	"fmt"
	"path/filepath"
	"slices"
	"strings"

	"github.com/stackyard/stackyard/internal/bus"
	"github.com/stackyard/stackyard/internal/process/procfs"
	"github.com/stackyard/stackyard/services/runner/profiler/sample"
	"github.com/stackyard/stackyard/services/runner/supervise/tracer"
)

// Targets is what `serve runner` samples. With none, it is the whole node.
type Targets struct {
	PIDs    []int
	Cgroups []string
	Rates
}

// Serve samples until ctx ends, or until all of the given processes have.
func Serve(ctx context.Context, config Config, targets Targets) error {
	// What is in the spool when the signal comes is still delivered.
	foreground := startForeground(context.WithoutCancel(ctx), config, true)
	defer foreground.finish()
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	go foreground.watchRoom(ctx)
	targets.refreshed = func(err error) { config.Status.Set("sampling", err) }
	profilers, err := targets.start(&foreground.spooler, config.origin(""), &tracer.Stopper{Attaches: true}, targets.addTo)
	if err != nil {
		return err
	}
	if err := profilers[len(profilers)-1].NoKernel(); err != nil {
		config.Log.Info("time in the kernel is not sampled", "reason", err)
	}
	config.Log.Info(fmt.Sprintf("sampling at %d Hz", targets.Hz))
	for alive := slices.Clone(targets.PIDs); bus.AwaitSecond(ctx) == nil; {
		alive = slices.DeleteFunc(alive, func(pid int) bool {
			status := procfs.ID(pid).Status()
			return status.Process == 0 || status.State == 'Z' && status.Threads <= 1
		})
		if len(alive) == 0 && len(targets.PIDs) > 0 {
			config.Log.Info("all given processes have ended")
			break
		}
	}
	for _, p := range profilers {
		p.finish()
		p.tell(&config)
	}
	return nil
}

func (t *Targets) addTo(s *sample.Sampler) error {
	if len(t.PIDs)+len(t.Cgroups) == 0 {
		return s.AddNode()
	}
	for _, pid := range slices.Compact(slices.Sorted(slices.Values(t.PIDs))) {
		if err := s.AddProcess(procfs.ID(pid)); err != nil {
			return fmt.Errorf("--pid %d: %w", pid, err)
		}
	}
	var paths []string
	for _, given := range t.Cgroups {
		path, err := cgroupPath(given)
		if err != nil {
			return fmt.Errorf("--cgroup: %w", err)
		}
		paths = append(paths, path+"/")
	}
	slices.Sort(paths)
	// One that lies in another would be sampled twice.
	for last := "\x00"; len(paths) > 0; paths = paths[1:] {
		if strings.HasPrefix(paths[0], last) {
			continue
		}
		last = paths[0]
		if err := s.AddCgroup(last); err != nil {
			return fmt.Errorf("--cgroup %s: %w", filepath.Clean(last), err)
		}
	}
	return nil
}

// cgroupPath takes a directory, or a path as /proc/PID/cgroup gives it.
func cgroupPath(given string) (path string, err error) {
	for _, root := range []string{"/sys/fs/cgroup/unified", "/sys/fs/cgroup", ""} {
		if path, err = filepath.EvalSymlinks(filepath.Join(root, given)); err == nil {
			return filepath.Abs(path)
		}
	}
	return "", err
}
