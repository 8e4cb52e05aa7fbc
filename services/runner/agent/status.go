package agent

import (
	"log/slog"
	"maps"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/stackyard/stackyard/internal/bus/monitor"
	"github.com/stackyard/stackyard/pkg/events"
)

var (
	capturedMetric = prometheus.NewCounterVec(prometheus.CounterOpts{
		Name: "stackyard_runner_captured_total", Help: "What the runner has found, by source. One death may show in three.",
	}, []string{"source"})
	droppedMetric = prometheus.NewCounterVec(prometheus.CounterOpts{
		Name: "stackyard_runner_dropped_total", Help: "What the runner had to drop, by reason.",
	}, []string{"reason"})
	spoolMetric      = prometheus.NewGauge(prometheus.GaugeOpts{Name: "stackyard_runner_spool_bytes", Help: "What waits in the spool."})
	containersMetric = prometheus.NewGauge(prometheus.GaugeOpts{
		Name: "stackyard_runner_containers",
		Help: "The containers whose roots the node agent holds.",
	})
	noCoresMetric = prometheus.NewGauge(prometheus.GaugeOpts{
		Name: "stackyard_runner_cannot_capture_cores",
		Help: "1 if the node's cores do not reach its agent.",
	})
)

// ExportMetrics is called once, by a process that is a runner.
func ExportMetrics() {
	prometheus.MustRegister(capturedMetric, droppedMetric, spoolMetric, containersMetric, noCoresMetric)
}

var sourceNames = map[events.Source]string{
	events.Source_SOURCE_CORE: "core", events.Source_SOURCE_TEXT: "container_log", events.Source_SOURCE_KERNEL_LOG: "kernel_log",
}

// warningPeriod is how often a loss that goes on is logged.
const warningPeriod = 10 * time.Minute

// Status collects what a runner has to tell its operator. None of it makes the runner
// unready, as it goes on with what works. It is safe for concurrent use, and a nil one ignores all.
type Status struct {
	// Log must be set before the first problem or loss.
	Log *slog.Logger

	problems monitor.Health
	mu       sync.Mutex
	noCores  string
	losses   map[string]uint64
	warnedAt map[string]time.Time
	spooled  uint64
}

// Set says what is wrong with a part, or with nil that it works. A problem is logged once.
func (s *Status) Set(part string, problem error) {
	if s != nil && s.problems.Set(part, problem) && problem != nil {
		s.Log.Warn(part + ": " + problem.Error())
	}
}

// Lose counts what was dropped. why may be nil.
func (s *Status) Lose(reason string, n uint64, why error) {
	if s == nil || n == 0 {
		return
	}
	droppedMetric.WithLabelValues(reason).Add(float64(n))
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.losses == nil {
		s.losses = map[string]uint64{}
		s.warnedAt = map[string]time.Time{}
	}
	s.losses[reason] += n
	if time.Since(s.warnedAt[reason]) > warningPeriod {
		details := []any{"total", s.losses[reason]}
		if why != nil {
			details = append(details, "error", why)
		}
		s.Log.Warn("lost: "+reason, details...)
		s.warnedAt[reason] = time.Now()
	}
}

// Sampled counts samples, or branch stacks, that are in the spool.
func (*Status) Sampled(source string, n uint64) {
	capturedMetric.WithLabelValues(source).Add(float64(n))
}

// Spooled takes the size of the spool.
func (s *Status) Spooled(bytes int64) {
	if s == nil {
		return
	}
	spoolMetric.Set(float64(bytes))
	s.mu.Lock()
	defer s.mu.Unlock()
	s.spooled = uint64(bytes)
}

func (*Status) capture(source events.Source) {
	capturedMetric.WithLabelValues(sourceNames[source]).Inc()
}

func (*Status) countContainers(n int) { containersMetric.Set(float64(n)) }

func (s *Status) setCores(problem error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if problem == nil {
		s.noCores = ""
		noCoresMetric.Set(0)
	} else if s.noCores != problem.Error() {
		s.noCores = problem.Error()
		noCoresMetric.Set(1)
		s.Log.Warn("this node cannot capture cores: " + s.noCores)
	}
}

// Describe adds to a heartbeat.
func (s *Status) Describe(m *events.Member) {
	s.mu.Lock()
	defer s.mu.Unlock()
	m.Problems = append(m.Problems, s.problems.Problems()...)
	m.CoresProblem = s.noCores
	m.Losses = maps.Clone(s.losses)
	m.SpooledBytes = s.spooled
}
