package symbolizer

import (
	"sync"

	"github.com/prometheus/client_golang/prometheus"
)

func counter(name, help string) prometheus.Counter {
	return prometheus.NewCounter(prometheus.CounterOpts{Name: "stackyard_symbolizer_" + name + "_total", Help: help})
}

func gauge(name, help string) prometheus.Gauge {
	return prometheus.NewGauge(prometheus.GaugeOpts{Name: "stackyard_symbolizer_" + name, Help: help})
}

var (
	symbolized  = counter("occurrences", "Occurrences that were passed on to the reporter.")
	rejected    = counter("rejected", "Messages that were set aside as dead letters.")
	cacheHits   = counter("cache_hits", "Modules that were asked for while their index was open, or on the disk.")
	cacheMisses = counter("cache_misses", "Modules whose index had to be built.")
	evicted     = counter("evicted_files", "Stored files that were removed to make room.")

	queueMessages = gauge("lag_messages", "Messages that waited behind the one that was taken last.")
	queueSeconds  = gauge("lag_seconds", "How long that one had waited.")
	withoutLines  = gauge("modules_without_symbols", "Modules in use that have no files and lines.")
)

// exportMetrics waits for a symbolizer to run, as a process without one must not claim that its lag is 0.
var exportMetrics = sync.OnceFunc(func() {
	prometheus.MustRegister(symbolized, rejected, cacheHits, cacheMisses, evicted, queueMessages, queueSeconds, withoutLines)
})
